env:
  id: kuhn
  options: {}
  max_steps: null
  team_reward: opposed
  sides: true
  turns: true
  episodes_per_trial: 1
  wrappers: []
  parts: {}
  global_state: true
  metrics: []
  host:
    workers: null
    timeout: 30.0
    image_size: null
    masks: anywhere
    agents: null
  entities: false
algo:
  optimiser: adam
  optimiser_options: {}
  weight_decay: null
  lr: 0.001
  lr_schedule: linear
  lr_final: null
  lr_warmup: 0.05
  adam_eps: 1.0e-05
  max_grad_norm: 0.5
  name: ppo
  gamma: 0.99
  num_envs: 32
  rollout_steps: 4
  reward_scale: 1.0
  network:
    encoder: auto
    layers:
    - 4
    memory: none
    memory_width: 64
    memory_layers: 1
    head_layers: []
    activation: relu
    layer_norm: false
    shared: true
    agent_id: true
    previous_action: false
    previous_reward: false
    standardise: true
    scale_actions: true
    precision: float32
    transformer:
      blocks: 2
      heads: 8
      inner_width: 128
      attention: softmax
      embedding_relu: false
      standardise_embeddings: false
  pool:
    members: []
    latest_self: false
    seat: null
    blocks: 8
    beta: 3.0
    smoothing: 0.9
    snapshots: none
    every: 50000
    keep: 10
    latest: 0.5
    network: null
  epochs: 4
  minibatches: 4
  gae_lambda: 0.95
  clip: 0.2
  value_clip: 0.2
  value_weight: 0.5
  entropy_weight: 0.01
  self_play_entropy: 0.01
  kl_limit: null
  standardise_values: true
  encode_state: true
  population_entropy: 0.0
groups:
  players:
    seats:
    - 0
    - 1
    play: learn
    algo: {}
    team_reward: opposed
    trained_seats: []
total_steps: 256
seed: 0
seeds: 2
shards: 1
init_from: null
init_weights: all
eval:
  points: 1
  episodes: 4
  share: null
  metric: return
  mode: max
  greedy: false
  against:
  - random
log:
  points: 100
  checkpoint_seconds: 15.0
  snapshots: false
  trackers: []
  project: covey
