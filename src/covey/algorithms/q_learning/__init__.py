"""Recurrent Q-learning. `learner.py` has all of it but its settings."""
