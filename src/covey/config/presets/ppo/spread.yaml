env: {id: spread}
total_steps: 1e6
algo:
  name: ppo
  gamma: 0.9
  gae_lambda: 0.8
  num_envs: 64
  rollout_steps: 25
  epochs: 2
  minibatches: 4
  lr: 3e-3
  network: {head_layers: [64]}
