# Trials in which an agent must find which of four objects to hold, and then remember it.
env:
  id: "xland:XLand-MiniGrid-R1-9x9"
  options: {benchmark: search, height: 6, width: 6, view_size: 5, max_steps: 16}
  episodes_per_trial: 4
total_steps: 6e6
eval: {points: 10}
algo:
  name: ppo
  gamma: 0.9
  num_envs: 128
  rollout_steps: 64
  epochs: 1
  minibatches: 8
  optimiser: muon
  lr: 1e-2
  gae_lambda: 0.8
  entropy_weight: 0.04
  network:
    encoder: flat
    layers: [128]
    memory_width: 128
    head_layers: [128]
    previous_action: true
    previous_reward: true
