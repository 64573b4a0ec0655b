# The original Level-Based Foraging, which has no masks. Needs: pip install lbforaging
# Food is so seldom found by chance that it takes one-step targets, which exploring does not dilute.
env: {id: "gym:lbforaging:Foraging-8x8-2p-2f-coop-v3", max_steps: 50}
total_steps: 1e6
eval: {points: 10, episodes: 64}
algo:
  name: qmix
  gamma: 0.9
  num_envs: 64
  rollout_steps: 8
  batch_size: 128
  updates: 4
  td_lambda: 0
  reward_scale: 10
  epsilon_end: 0.2
  epsilon_decay: 0.1
  target_period: 25
  replay: {window: 4, capacity: 400000}
  network: {layers: [128, 128, 128], memory: none, layer_norm: true, agent_id: false}
