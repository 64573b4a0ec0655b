# Its agents change their minds slowly, so their targets must not lag as well.
algo: {name: qplex, target_period: 20}
