env: {id: "smax:3m"}
total_steps: 1e6
eval: {metric: win_rate}
algo:
  name: qmix
  gamma: 0.99
  num_envs: 64
  rollout_steps: 8
  batch_size: 64
  updates: 1
  reward_scale: 10
  lr: 1e-3
  epsilon_decay: 0.1
  target_period: 25
  replay: {window: 16, capacity: 100000}
  network: {layer_norm: true}
