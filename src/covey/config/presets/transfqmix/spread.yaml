# This also suits larger teams: change only env.options.agents.
env: {id: spread}
total_steps: 4e5
eval: {points: 10}
algo:
  name: transfqmix
  rollout_steps: 25
  batch_size: 24
  updates: 4
  warmup_steps: 5000
  target_period: 100
  epsilon_decay: 0.1
  replay: {window: 5, burn_in: 1, capacity: 50000}
  network: {transformer: {inner_width: 64}}
