preset: vdn-spread.yaml
algo: {name: qplex, mixer: {init_scale: 0.1}}
