# A self-play population, with the sizes of Anwar et al.'s code. For a GPU.
env: {id: cee}
total_steps: 1e8
seeds: 8
algo:
  name: ppo
  gamma: 0.99
  num_envs: 2048
  rollout_steps: 64
  epochs: 16
  minibatches: 1
  lr: 5e-4
  clip: 0.1
  value_clip: 0.1
  entropy_weight: 0.06
  kl_limit: 0.01
  gae_lambda: 0.95
  network:
    layers: [128]
    memory: lstm
    memory_width: 128
    head_layers: [128]
    activation: gelu
    agent_id: false
    layer_norm: false
