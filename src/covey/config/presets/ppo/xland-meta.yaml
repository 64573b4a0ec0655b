# Trials of four short episodes on covey's own small rulesets; scored on held-out ones.
env:
  id: "xland:XLand-MiniGrid-R1-9x9"
  options: {benchmark: toy, height: 6, width: 6, view_size: 5, max_steps: 16}
  episodes_per_trial: 4
total_steps: 4e6
algo:
  name: ppo
  gamma: 0.95
  num_envs: 128
  rollout_steps: 64
  epochs: 2
  minibatches: 8
  gae_lambda: 0.85
  entropy_weight: 0.03
  value_clip: 0.2
  network:
    encoder: flat
    head_layers: [64]
    previous_action: true
    previous_reward: true
    layer_norm: false
