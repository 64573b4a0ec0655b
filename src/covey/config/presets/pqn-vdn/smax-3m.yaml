# The published γ, λ and ε, with a smaller network and smaller rollouts.
env: {id: "smax:3m"}
total_steps: 1e6
eval: {points: 10, metric: win_rate}
algo:
  name: pqn-vdn
  gamma: 0.99
  td_lambda: 0.85
  num_envs: 64
  rollout_steps: 16
  lr: 2e-3
  epsilon_end: 0.01
  epsilon_decay: 0.1
