"""MAT (Wen et al. 2022) and Sable (Mahjoub et al. 2025): a team as a sequence of agents."""
