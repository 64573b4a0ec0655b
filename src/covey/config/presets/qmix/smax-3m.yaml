env: {id: "smax:3m"}
total_steps: 2e6
eval: {metric: win_rate}
algo:
  name: qmix
  td_lambda: 0.6
  num_envs: 64
  rollout_steps: 8
  batch_size: 48
  updates: 4
  reward_scale: 10
  epsilon_end: 0.02
  epsilon_decay: 0.3
  target_period: 50
  standardise_values: false
  replay: {window: 8, capacity: 100000}
  mixer: {softmax_weights: false}
