env: {id: "xland:MiniGrid-Empty-6x6"}
total_steps: 2e5
eval: {points: 10, episodes: 32}
algo:
  name: ppo
  gamma: 0.99
  num_envs: 128
  rollout_steps: 16
  epochs: 1
  minibatches: 8
  lr: 2e-3
  gae_lambda: 0.95
  value_clip: 0.2
  network:
    layers: []
    head_layers: [64]
    activation: tanh
    previous_action: true
    previous_reward: true
    grid_channels: [16, 32, 64]
    layer_norm: false
