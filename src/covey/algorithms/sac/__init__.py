"""Soft actor-critic (SAC; Haarnoja et al. 2018), for continuous actions.

ISAC gives each agent independent critics, and is plain SAC if there is one agent. MASAC gives the
agents centralised critics.
"""
