env: {id: spread}
total_steps: 8e5
algo:
  name: transfqmix
  num_envs: 16
  rollout_steps: 25
  batch_size: 8
  updates: 4
  warmup_steps: 5000
  td_lambda: 0.6
  target_period: 100
  epsilon_decay: 0.1
  lr: 1e-3
  standardise_values: false
  replay: {kind: episodes, capacity: 50000}
  network: {transformer: {inner_width: 64}}
  mixer: {softmax_weights: false}
