env: {id: "xland:MiniGrid-FourRooms"}
total_steps: 3e6
eval: {metric: success, points: 10}
algo:
  name: ppo
  gamma: 0.99
  num_envs: 128
  rollout_steps: 32
  epochs: 1
  minibatches: 4
  lr: 2.5e-3
  lr_final: 1e-3
  value_clip: 0.2
  network:
    encoder: flat
    layers: [128]
    head_layers: [64]
    previous_action: true
    layer_norm: false
