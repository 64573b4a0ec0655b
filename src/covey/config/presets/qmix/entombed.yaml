# From the console's RAM. Both players get the same reward, so the return is each player's score.
# standardise is off: with it on, the loss can grow fiftyfold within 70,000 steps.
env: {id: "atari:entombed_cooperative_v3", team_reward: shared, max_steps: 3000}
total_steps: 1e6
eval: {points: 10, episodes: 8}
algo:
  name: qmix
  gamma: 0.99
  num_envs: 32
  rollout_steps: 8
  updates: 4
  warmup_steps: 10000
  td_lambda: 0.8
  target_period: 100
  epsilon_decay: 0.1
  lr: 5e-4
  standardise_values: false
  replay: {capacity: 200000, window: 32, burn_in: 8}
  network: {layers: [128, 128], memory_width: 64, previous_action: true, standardise: false}
  mixer: {width: 64, hypernet_width: 128, softmax_weights: false}
