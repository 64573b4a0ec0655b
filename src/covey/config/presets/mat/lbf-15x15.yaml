preset: mappo/lbf-15x15
algo: {name: mat, network: {memory: none, layers: [64]}, blocks: {width: 32}}
