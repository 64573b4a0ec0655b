# RecurrentPPO's own defaults, with 8 environments.
preset: ppo-cartpole.yaml
algo:
  rollout_steps: 128
  epochs: 10
  minibatches: 8
  lr: 3e-4
  gamma: 0.99
  gae_lambda: 0.95
  network: {memory_width: 256, head_layers: [64, 64], activation: tanh}
