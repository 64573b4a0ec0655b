env: {id: "jumanji:LevelBasedForaging-v0"}
total_steps: 2e6
eval: {metric: food_eaten}
algo:
  name: iql
  num_envs: 64
  rollout_steps: 8
  batch_size: 64
  updates: 1
  reward_scale: 10
  lr: 1e-3
  epsilon_decay: 0.3
  target_period: 25
  replay: {window: 12, capacity: 200000}
  network: {layer_norm: true}
