preset: mat/lbf-15x15
algo: {name: sable}
