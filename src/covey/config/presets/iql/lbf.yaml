env: {id: "jumanji:LevelBasedForaging-v0"}
total_steps: 2e6
eval: {metric: food_eaten}
algo:
  name: iql
  gamma: 0.95
  num_envs: 64
  rollout_steps: 8
  batch_size: 64
  updates: 1
  reward_scale: 10
  lr: 1e-3
  epsilon_decay: 0.3
  standardise_values: false
  replay: {window: 12, capacity: 200000}
