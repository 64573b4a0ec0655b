# XLand-MiniGrid's PPO (train_single_task.py) at a laptop's size, for equal work.
# Like it, this plays two evaluation episodes after every rollout.
env: {id: "xland:MiniGrid-Empty-6x6"}
total_steps: 1e7
eval: {points: 1e6, episodes: 2}
algo:
  name: ppo
  gamma: 0.99
  num_envs: 256
  rollout_steps: 16
  epochs: 1
  minibatches: 4
  standardise_values: false
  lr: 1e-3
  gae_lambda: 0.95
  value_clip: 0.2
  network:
    layers: []
    memory_width: 128
    head_layers: [128]
    activation: tanh
    previous_action: true
    previous_reward: true
    standardise: false
    grid_channels: [16, 32, 64]
    layer_norm: false
