preset: ppo/rware
algo: {name: mat, network: {memory: none, head_layers: []}, blocks: {width: 32}}
