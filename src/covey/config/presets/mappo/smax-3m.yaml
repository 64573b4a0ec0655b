env: {id: "smax:3m"}
total_steps: 3e6
eval: {metric: win_rate}
algo:
  name: mappo
  num_envs: 128
  rollout_steps: 16
  epochs: 2
  minibatches: 4
  lr: 2e-3
  network: {head_layers: [64]}
