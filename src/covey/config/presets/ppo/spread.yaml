env: {id: spread}
total_steps: 1e6
algo:
  name: ppo
  gae_lambda: 0.8
  num_envs: 64
  rollout_steps: 25
  epochs: 2
  minibatches: 4
  value_clip: 0.2
  network: {head_layers: [64], layer_norm: false}
