env:
  id: pettingzoo:own_pettingzoo
  options: {}
  max_steps: null
  team_reward: declared
  episodes_per_trial: 1
  host:
    workers: null
    timeout: 30.0
    image_size: null
  entities: false
algo:
  optimiser: adam
  lr: 0.001
  lr_schedule: linear
  lr_final: null
  lr_warmup: 0.05
  adam_eps: 1.0e-08
  max_grad_norm: 10.0
  name: iql
  gamma: 0.95
  num_envs: 2
  rollout_steps: 4
  reward_scale: 1.0
  network:
    encoder: auto
    layers:
    - 4
    memory: gru
    memory_width: 4
    memory_layers: 1
    head_layers: []
    activation: relu
    layer_norm: false
    shared: false
    agent_id: true
    previous_action: false
    previous_reward: false
    standardise: true
    precision: float32
    transformer:
      blocks: 2
      heads: 8
      inner_width: 128
      attention: softmax
      embedding_relu: false
      standardise_embeddings: false
  batch_size: 2
  updates: 1
  warmup_steps: 0
  td_lambda: 0.6
  double_q: true
  target_network: true
  target_period: 100
  target_tau: 1.0
  exploration: epsilon
  epsilon_start: 1.0
  epsilon_end: 0.05
  epsilon_decay: 0.2
  replay:
    kind: windows
    capacity: 40
    window: 4
    burn_in: 0
    stride: 4
  mixer:
    width: 32
    hypernet_width: 64
    init_scale: 0.1
    monotonic: true
    through_memory: false
    factory: null
total_steps: 64
seed: 0
seeds: 1
shards: 1
init_from: null
init_weights: all
eval:
  points: 2
  episodes: 2
  metric: return
  greedy: true
log:
  points: 2
  checkpoint_seconds: 15.0
  snapshots: false
  trackers: []
  project: covey
