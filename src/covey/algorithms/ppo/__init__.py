"""Recurrent PPO (Schulman et al. 2017). The algorithm is in `learner.py`."""
