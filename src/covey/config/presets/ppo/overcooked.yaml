# Training adds the shaped rewards; evaluation pays only for soups, 20 each.
env: {id: "jaxmarl:overcooked", options: {layout: cramped_room, shaping: 0.5}}
total_steps: 1e6
eval: {points: 10, episodes: 16}
algo:
  name: ppo
  gamma: 0.98
  num_envs: 64
  rollout_steps: 32
  epochs: 2
  minibatches: 4
  lr: 2e-3
  value_clip: 0.2
  network: {encoder: flat, head_layers: [64], layer_norm: false}
