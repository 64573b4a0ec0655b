# QPLEX's greedy actions change slowly, so its target network must not lag as well.
algo: {name: qplex, target_period: 20}
