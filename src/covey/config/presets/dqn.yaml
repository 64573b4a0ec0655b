# With one agent and no memory, IQL is double DQN. Its targets look up to 8 steps ahead.
preset: iql
algo:
  td_lambda: 0.8
  batch_size: 32
  updates: 4
  epsilon_end: 0.1
  replay: {window: 8}
  network: {memory: none, layers: [64, 64]}
