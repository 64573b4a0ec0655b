# Mava's settings for MASAC (ff_masac.yaml), for equal work.
env: {id: spread-continuous, options: {horizon: 26}}
total_steps: 1e8
eval: {points: 1}
algo:
  name: masac
  gamma: 0.99
  num_envs: 16
  rollout_steps: 2
  updates: 32
  batch_size: 32
  warmup_steps: 5000
  lr: 3e-4
  critic_lr: 1e-3
  target_tau: 0.005
  target_entropy: -5
  replay: {capacity: 1e6}
  network: {layers: [128, 128], agent_id: false, standardise: false}
