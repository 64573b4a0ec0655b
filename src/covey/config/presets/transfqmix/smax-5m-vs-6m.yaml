# The sizes of JaxMARL's TransfQMix on this map. For a GPU.
env: {id: "smax:5m_vs_6m"}
total_steps: 1e7
eval: {metric: win_rate}
algo:
  name: transfqmix
  gamma: 0.99
  num_envs: 16
  rollout_steps: 128
  batch_size: 32
  updates: 4
  reward_scale: 10
  td_lambda: 0
  lr: 5e-3
  lr_schedule: exponential
  lr_final: 3.4e-3
  max_grad_norm: 1
  epsilon_decay: 0.16
  target_period: 40
  standardise_values: false
  replay: {window: 120, burn_in: 8, capacity: 384000}
  network: {transformer: {embedding_relu: true, standardise_embeddings: true}}
  mixer: {softmax_weights: false}
