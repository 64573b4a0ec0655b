# Jumanji's form of Foraging-15x15-4p-5f.
env:
  id: "jumanji:LevelBasedForaging-v0"
  options: {grid_size: 15, agents: 4, food: 5, cooperative: false, time_limit: 50}
total_steps: 2e6
eval: {points: 10}
algo:
  name: mappo
  gamma: 0.97
  num_envs: 64
  rollout_steps: 16
  epochs: 2
  lr: 2e-3
  gae_lambda: 0.95
  value_clip: 0.2
  network: {memory: mingru, layer_norm: false}
