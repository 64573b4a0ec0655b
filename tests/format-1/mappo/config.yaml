env:
  id: spread
  options:
    agents: 2
    horizon: 5
  max_steps: null
  team_reward: declared
  episodes_per_trial: 1
algo:
  optimiser: adam
  lr: 0.001
  lr_schedule: linear
  lr_final: null
  lr_warmup: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 0.5
  name: mappo
  gamma: 0.99
  num_envs: 2
  rollout_steps: 4
  reward_scale: 1.0
  network:
    encoder: auto
    layers:
    - 4
    memory: lstm
    memory_width: 4
    memory_layers: 1
    head_layers: []
    activation: relu
    layer_norm: false
    shared: true
    agent_id: true
    previous_action: false
    previous_reward: false
    standardise: true
    precision: float32
  epochs: 4
  minibatches: 1
  gae_lambda: 0.95
  clip: 0.2
  value_clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.01
  kl_limit: null
  standardise_values: true
total_steps: 64
seed: 0
seeds: 1
shards: 2
eval:
  points: 2
  episodes: 2
  metric: return
  greedy: false
log:
  points: 2
  checkpoint_seconds: 15.0
