preset: sable-spread.yaml
algo: {name: mat}
