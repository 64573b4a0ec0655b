preset: vdn/spread
algo: {name: qmix}
