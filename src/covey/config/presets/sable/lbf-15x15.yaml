preset: mat/lbf-15x15
algo: {name: sable, lr: 4e-3}
