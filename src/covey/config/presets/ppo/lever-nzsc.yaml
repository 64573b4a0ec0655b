# The one-shot lever game, by other-play at the true noise. Each seed is an independent agent.
env: {id: lever, options: {noise: 2, other_play: true, metrics: main}}
total_steps: 2e6
seeds: 8
eval: {points: 10, episodes: 1024}
algo:
  name: ppo
  num_envs: 256
  rollout_steps: 16
  epochs: 1
  minibatches: 4
  lr: 1e-2
  gae_lambda: 0.8
  value_clip: 0.2
  network:
    layers: [16]
    memory: none
    activation: tanh
    agent_id: false
    previous_action: true
    standardise: false
    layer_norm: false
