# With a 5 × 5 view, the cue cannot be seen from where the choice is made. With 7 × 7 it can.
# With less entropy, an agent may never turn round to look. With more, it is slow to use the cue.
env: {id: "xland:MiniGrid-MemoryS8", options: {view_size: 5}}
total_steps: 4e6
eval: {metric: success, episodes: 64, points: 10}
algo:
  name: ppo
  num_envs: 128
  epochs: 1
  minibatches: 8
  optimiser: muon
  lr: 2e-2
  gae_lambda: 0.95
  entropy_weight: 0.035
  network: {encoder: flat, layers: [128], head_layers: [64]}
