# The 8 × 7 world, seen through a 7 × 7 view. The cue is out of sight where the choice is made.
env: {id: "xland:MiniGrid-MemoryS8", options: {view_size: 7}}
total_steps: 3e6
eval: {metric: success, episodes: 64}
algo:
  name: ppo
  num_envs: 128
  rollout_steps: 32
  epochs: 2
  minibatches: 16
  lr: 1e-3
  lr_final: 3e-4
  entropy_weight: 0.02
  network: {encoder: flat, layers: [128], head_layers: [64]}
