preset: mat/rware
algo: {name: sable}
