# Rejax's double DQN on CartPole, with its default batch and 16 environments, for equal work.
env: {id: "gymnax:CartPole-v1"}
total_steps: 1e9
eval: {points: 1}
algo:
  name: iql
  gamma: 0.99
  num_envs: 16
  rollout_steps: 1
  batch_size: 256
  updates: 1
  lr: 3e-4
  td_lambda: 0
  target_period: 1
  target_tau: 0.01
  standardise_values: false
  rescale_rewards: false
  replay: {window: 1, capacity: 131072}
  network: {layers: [64, 64], memory: none, layer_norm: false, standardise: false}
