# JaxMARL's IPPO settings for Spread (ippo_rnn_mpe.yaml), for equal work.
env: {id: spread, options: {horizon: 26}}
total_steps: 1e8
eval: {points: 1}
algo:
  name: ppo
  gamma: 0.99
  num_envs: 16
  rollout_steps: 128
  epochs: 4
  minibatches: 2
  lr: 5e-4
  clip: 0.3
  value_clip: 0.3
  value_weight: 1
  standardise_values: false
  gae_lambda: 0.95
  network:
    layers: [128]
    memory_width: 128
    head_layers: [128]
    agent_id: false
    standardise: false
    layer_norm: false
