preset: qmix-spread.yaml
algo: {name: vdn}
