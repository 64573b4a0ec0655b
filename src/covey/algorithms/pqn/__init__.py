"""PQN and PQN-VDN (Gallici et al. 2025). The algorithm is in `learner.py`."""
