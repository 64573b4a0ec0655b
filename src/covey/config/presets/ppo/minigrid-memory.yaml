# With a 5 × 5 view, the cue cannot be seen from where the choice is made. With 7 × 7 it can.
# The entropy and γ work together. With less of either, an agent may never turn round to look at
# the cue. With more, its episodes stay long, and it is slow to learn what the cue means.
env: {id: "xland:MiniGrid-MemoryS8", options: {view_size: 5}}
total_steps: 2.5e6
eval: {metric: success, episodes: 64, points: 10}
algo:
  name: ppo
  gamma: 0.993
  num_envs: 128
  epochs: 1
  minibatches: 8
  optimiser: muon
  lr: 1e-2
  gae_lambda: 0.95
  entropy_weight: 0.015
  network:
    encoder: flat
    layers: [128]
    memory_width: 128
    head_layers: [64]
    previous_action: true
