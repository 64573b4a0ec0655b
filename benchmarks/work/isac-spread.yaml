preset: masac-spread.yaml
algo: {name: isac}
