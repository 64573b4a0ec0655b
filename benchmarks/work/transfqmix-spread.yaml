# JaxMARL's TransfQMix settings for Spread (transf_qmix_mpe.yaml), for equal work.
env: {id: spread}
total_steps: 1e8
eval: {points: 1}
algo:
  name: transfqmix
  gamma: 0.9
  num_envs: 8
  rollout_steps: 25
  batch_size: 32
  warmup_steps: 800
  td_lambda: 0.6
  target_period: 200
  optimiser: adam
  lr: 1e-3
  adam_eps: 1e-6
  standardise_values: false
  updates: 1
  epsilon_decay: 0.2
  replay: {kind: episodes, capacity: 130000}
  network:
    memory_width: 32
    transformer: {blocks: 2, heads: 8, inner_width: 128, standardise_embeddings: true}
  mixer: {init_scale: 0.01, softmax_weights: false}
