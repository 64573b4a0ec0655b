env: {id: "smax:3m"}
total_steps: 4e5
eval: {metric: win_rate, points: 10}
algo:
  name: transfqmix
  gamma: 0.99
  num_envs: 32
  rollout_steps: 8
  batch_size: 24
  reward_scale: 10
  lr: 1e-3
  epsilon_decay: 0.1
  standardise_values: false
  updates: 1
  replay: {window: 16, burn_in: 2, capacity: 50000}
  network: {transformer: {inner_width: 64, embedding_relu: true}}
  mixer: {softmax_weights: false}
