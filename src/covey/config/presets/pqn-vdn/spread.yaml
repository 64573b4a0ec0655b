# The published γ and λ, with smaller rollouts and a small memory that is cheap to train.
env: {id: spread}
total_steps: 1.4e6
eval: {points: 10}
algo:
  name: pqn-vdn
  gamma: 0.9
  td_lambda: 0.3
  rollout_steps: 25
  epochs: 1
  window: 0
  lr: 2e-3
  network: {layers: [128, 128], memory: mingru, memory_width: 32}
