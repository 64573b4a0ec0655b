# Rejax's feedforward PPO on CartPole, with an actor and a critic of two layers each, for equal work.
env: {id: "gymnax:CartPole-v1"}
total_steps: 1e9
eval: {points: 1}
algo:
  name: ppo
  num_envs: 32
  rollout_steps: 32
  epochs: 4
  minibatches: 4
  lr: 1e-3
  gae_lambda: 0.95
  value_clip: 0.2
  network:
    layers: []
    memory: none
    head_layers: [64, 64]
    activation: tanh
    layer_norm: false
    standardise: false
