# The full board, with a network and a run sized for a CPU. With less sight than this, a new pair
# stays on the last column, out of sight, and never learns the codes. So train with width=1, and
# then start from that run with init_from.
# standardise is off, as statistics from one board or sight do not suit another.
env: {id: syncsight, options: {sight: 12, metrics: main}}
total_steps: 3e6
eval: {points: 10}
algo:
  name: ppo
  num_envs: 128
  rollout_steps: 16
  epochs: 1
  optimiser: muon
  lr: 1e-2
  gae_lambda: 0.6
  entropy_weight: 0.05
  network:
    layers: [128]
    memory_width: 32
    head_layers: [64]
    agent_id: false
    standardise: false
