# JaxMARL's Q-learning settings for Spread (ql_rnn_mpe.yaml), for equal work.
env: {id: spread, options: {horizon: 26}}
total_steps: 1e8
eval: {points: 1}
algo:
  name: qmix
  gamma: 0.9
  num_envs: 8
  rollout_steps: 26
  batch_size: 32
  warmup_steps: 10000
  td_lambda: 0
  target_period: 200
  epsilon_decay: 0.1
  optimiser: radam
  lr: 5e-3
  max_grad_norm: 25
  standardise_values: false
  updates: 1
  replay: {kind: episodes, capacity: 135000}
  network: {standardise: false, layer_norm: false}
  mixer: {hypernet_width: 128, init_scale: 0.001, softmax_weights: false}
