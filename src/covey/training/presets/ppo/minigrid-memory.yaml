env: {id: "xland:MiniGrid-MemoryS8"}
total_steps: 4e6
eval: {metric: success}
algo:
  name: ppo
  num_envs: 128
  rollout_steps: 32
  epochs: 1
  minibatches: 4
  lr: 2e-3
  entropy_weight: 0.05
  network: {encoder: flat, head_layers: [64]}
