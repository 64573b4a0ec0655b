# Self-play cycles around the equilibrium. Entropy makes it converge, if the updates are small.
env: {id: kuhn}
total_steps: 1.5e7
eval: {metric: exploitability, mode: min, points: 10, episodes: 64}
algo:
  name: ppo
  gamma: 1
  num_envs: 512
  rollout_steps: 8
  epochs: 1
  minibatches: 2
  gae_lambda: 1
  lr: 3e-4
  entropy_weight: 0.09
  value_clip: 0.2
  network: {memory: none, layer_norm: false}
