# A self-play population, with the sizes of Anwar et al.'s code. For a GPU.
env: {id: syncsight, options: {sight: 2}}
total_steps: 4e7
seeds: 8
algo:
  name: ppo
  gamma: 0.99
  num_envs: 2048
  rollout_steps: 128
  epochs: 8
  minibatches: 32
  lr: 5e-5
  clip: 0.1
  value_clip: 0.1
  entropy_weight: 0.03
  kl_limit: 0.02
  gae_lambda: 0.95
  network:
    layers: [768]
    memory: lstm
    memory_width: 768
    head_layers: [768]
    agent_id: false
    layer_norm: false
