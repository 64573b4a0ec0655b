# With one agent, no memory and one-step targets, IQL is double DQN.
preset: iql
algo: {td_lambda: 0, batch_size: 128, updates: 4, replay: {window: 4}, network: {memory: none, layers: [64, 64]}}
