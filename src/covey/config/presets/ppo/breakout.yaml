# Atari's Breakout from pixels, with the usual preprocessing.
env: {id: "ale:Breakout"}
total_steps: 3e5
eval: {points: 4, episodes: 8}
algo:
  name: ppo
  gamma: 0.99
  num_envs: 32
  rollout_steps: 32
  epochs: 2
  minibatches: 8
  lr: 1e-3
  gae_lambda: 0.95
  network: {layers: [256], memory: none}
