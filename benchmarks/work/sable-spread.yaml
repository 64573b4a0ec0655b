# Mava's settings for Sable (rec_sable.yaml), for equal work.
env: {id: spread-continuous, options: {horizon: 26}}
total_steps: 1e8
eval: {points: 1}
algo:
  name: sable
  gamma: 0.99
  num_envs: 32
  rollout_steps: 128
  epochs: 4
  minibatches: 2
  lr: 2.5e-4
  gae_lambda: 0.95
  value_clip: 0.2
