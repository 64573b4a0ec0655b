preset: ppo/lever-nzsc
env: {options: {horizon: 16}}
algo: {network: {memory: gru, memory_width: 16}}
