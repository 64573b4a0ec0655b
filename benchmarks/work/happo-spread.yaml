preset: ippo-spread.yaml
algo: {name: happo}
