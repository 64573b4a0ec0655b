# The batches, targets and exploration of vdn/spread-fast, with a memory that is cheap to train.
env: {id: spread}
total_steps: 1.4e6
eval: {points: 10}
algo:
  name: pqn-vdn
  gamma: 0.85
  td_lambda: 0.1
  rollout_steps: 25
  epochs: 1
  window: 0
  lr: 2e-3
  epsilon_end: 0.3
  epsilon_decay: 0.4
  normalise_rewards: false
  network: {layers: [128, 128], memory: mingru, memory_width: 32}
