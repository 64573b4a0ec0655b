"""The games of noisy zero-shot coordination (Anwar et al. 2024): lever, CEE and SyncSight.

In each, two agents share a reward, and each sees its own noisy version of the payoffs.
"""
