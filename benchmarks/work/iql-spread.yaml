preset: qmix-spread.yaml
algo: {name: iql}
