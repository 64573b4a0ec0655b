preset: qmix/smax-3m
algo: {name: qplex}
