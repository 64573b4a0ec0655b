# Self-play circles the equilibrium. Entropy draws it in, and large batches keep it there.
env: {id: kuhn}
total_steps: 1e7
eval: {metric: exploitability, mode: min, points: 10, episodes: 64}
algo:
  name: ppo
  num_envs: 1024
  rollout_steps: 8
  epochs: 1
  minibatches: 2
  gamma: 1
  gae_lambda: 1
  entropy_weight: 0.1
  network: {memory: none}
