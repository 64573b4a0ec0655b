preset: vdn/spread
algo: {name: iql}
