# With a 5 × 5 view, the cue cannot be seen from where the choice is made. With 7 × 7 it can.
env: {id: "xland:MiniGrid-MemoryS8", options: {view_size: 5}}
total_steps: 3e6
eval: {metric: success, episodes: 64}
algo:
  name: ppo
  num_envs: 128
  rollout_steps: 32
  epochs: 2
  minibatches: 16
  lr: 2.5e-3
  lr_final: 1.4e-3
  entropy_weight: 0.03
  value_clip: 0.2
  network: {encoder: flat, layers: [128], head_layers: [64], layer_norm: false}
