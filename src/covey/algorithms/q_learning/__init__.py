"""Recurrent Q-learning. The algorithm is in `learner.py`."""
