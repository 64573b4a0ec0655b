# The original Level-Based Foraging, which has no masks. Needs: pip install lbforaging
# Food is seldom found by chance, so the targets are one-step, which exploration does not dilute.
# With less exploration or a smaller replay buffer, the pair learns to eat only the first food.
env: {id: "gym:lbforaging:Foraging-8x8-2p-2f-coop-v3", max_steps: 50}
total_steps: 2e6
eval: {points: 10, episodes: 64}
algo:
  name: qmix
  gamma: 0.85
  num_envs: 64
  rollout_steps: 8
  batch_size: 128
  updates: 6
  lr: 1.5e-3
  lr_final: 1e-4
  td_lambda: 0
  reward_scale: 10
  epsilon_start: 0.8
  epsilon_end: 0.08
  epsilon_decay: 1
  standardise_values: false
  replay: {window: 4, capacity: 1e6}
  network: {layers: [128, 128], memory: none}
  mixer: {softmax_weights: false}
