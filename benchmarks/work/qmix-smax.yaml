# JaxMARL's Q-learning settings for SMAX (ql_rnn_smax.yaml), for equal work.
env: {id: "smax:2s3z"}
total_steps: 1e8
eval: {points: 1}
algo:
  name: qmix
  gamma: 0.99
  num_envs: 16
  rollout_steps: 128
  updates: 8
  batch_size: 32
  warmup_steps: 0
  td_lambda: 0
  target_period: 80
  epsilon_decay: 0.1
  reward_scale: 10
  optimiser: radam
  lr: 5e-5
  lr_schedule: constant
  standardise_values: false
  replay: {window: 127, stride: 128, capacity: 640000}
  network: {layers: [512], memory_width: 512, standardise: false, layer_norm: false}
  mixer: {width: 64, hypernet_width: 256, init_scale: 0.001, softmax_weights: false}
