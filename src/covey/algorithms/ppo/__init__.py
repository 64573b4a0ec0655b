"""Recurrent PPO (Schulman et al. 2017). `learner.py` has all of it but its settings."""
