# QMIX needs replay, a slow target and a bounded memory here: with less, its values can run away.
env: {id: spread}
total_steps: 2e6
algo:
  name: qmix
  num_envs: 8
  rollout_steps: 25
  warmup_steps: 10000
  td_lambda: 0.3
  target_period: 200
  epsilon_decay: 0.1
  optimiser: radam
  max_grad_norm: 25
  replay: {kind: episodes, capacity: 50000}
  network: {layers: [128, 128], memory_width: 32}
  mixer: {hypernet_width: 32}
