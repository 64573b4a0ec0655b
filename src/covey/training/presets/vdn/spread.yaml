env: {id: spread}
total_steps: 2e6
algo:
  name: vdn
  gamma: 0.9
  num_envs: 16
  rollout_steps: 25
  batch_size: 32
  warmup_steps: 10000
  td_lambda: 0.5
  target_period: 25
  epsilon_decay: 0.1
  lr: 5e-3
  replay: {kind: episodes, capacity: 100000}

