env: {id: "smax:3m"}
total_steps: 1e6
eval: {metric: win_rate}
algo:
  name: mappo
  num_envs: 128
  rollout_steps: 16
  epochs: 2
  minibatches: 4
  lr: 2e-3
  entropy_weight: 0.005
  network: {head_layers: [64]}
