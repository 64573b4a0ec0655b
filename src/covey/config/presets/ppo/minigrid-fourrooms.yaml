# The full-size agent of Nikulin et al. (2023). It is meant for a GPU.
env: {id: "xland:MiniGrid-FourRooms"}
total_steps: 5e7
eval: {metric: success}
algo:
  name: ppo
  gamma: 0.99
  num_envs: 8192
  rollout_steps: 16
  epochs: 1
  minibatches: 16
  lr: 1e-3
  adam_eps: 1e-8
  standardise_values: false
  gae_lambda: 0.95
  value_clip: 0.2
  network:
    layers: []
    memory_width: 1024
    head_layers: [256]
    activation: tanh
    previous_action: true
    previous_reward: true
    standardise: false
    grid_channels: [16, 32, 64]
    layer_norm: false
