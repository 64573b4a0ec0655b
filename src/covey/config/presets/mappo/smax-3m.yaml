env: {id: "smax:3m"}
total_steps: 3e6
eval: {metric: win_rate}
algo:
  name: mappo
  gamma: 0.99
  num_envs: 128
  rollout_steps: 16
  epochs: 2
  minibatches: 4
  lr: 2e-3
  gae_lambda: 0.95
  value_clip: 0.2
  network: {head_layers: [64], layer_norm: false}
