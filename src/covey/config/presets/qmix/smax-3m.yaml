env: {id: "smax:3m"}
total_steps: 1e6
eval: {metric: win_rate}
algo:
  name: qmix
  gamma: 0.95
  td_lambda: 0.3
  num_envs: 64
  rollout_steps: 8
  batch_size: 64
  updates: 2
  reward_scale: 10
  lr: 1e-3
  epsilon_decay: 0.1
  target_period: 100
  replay: {window: 8, capacity: 100000}
  network: {layer_norm: true}
