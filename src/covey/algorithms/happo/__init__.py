"""HAPPO (Kuba et al. 2022): PPO in which the agents improve one after another."""
