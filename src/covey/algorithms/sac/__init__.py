"""Soft actor-critic (Haarnoja et al. 2018), for one agent or as ISAC and MASAC for several."""
