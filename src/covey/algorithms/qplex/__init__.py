"""QPLEX (Wang et al. 2021): Q-learning with a duplex duelling mixer."""
