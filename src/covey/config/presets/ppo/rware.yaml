# The tiny warehouse, with two robots.
env:
  id: "jumanji:RobotWarehouse-v0"
  options: {agents: 2, shelf_rows: 1, shelf_columns: 3, request_queue_size: 4}
total_steps: 2e6
eval: {points: 10, episodes: 32}
algo:
  name: ppo
  num_envs: 128
  rollout_steps: 32
  epochs: 2
  minibatches: 4
  lr: 2e-3
  gae_lambda: 0.95
  value_clip: 0.2
  network: {memory: mingru, head_layers: [64], layer_norm: false}
