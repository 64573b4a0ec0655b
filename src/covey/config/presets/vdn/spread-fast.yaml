# The quickest way found to a good score: Q(λ) with no replay and no target network, in many small
# steps, with a small memory that is cheap to train.
env: {id: spread}
total_steps: 1.4e6
eval: {points: 10}
algo:
  name: vdn
  gamma: 0.85
  num_envs: 32
  rollout_steps: 25
  batch_size: 4
  updates: 8
  warmup_steps: 0
  td_lambda: 0.1
  target_network: false
  epsilon_end: 0.3
  epsilon_decay: 0.4
  lr: 2e-3
  standardise_values: false
  replay: {kind: none}
  network: {layers: [128, 128], memory: mingru, memory_width: 32, layer_norm: false}
