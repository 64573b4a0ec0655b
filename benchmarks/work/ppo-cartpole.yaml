# RL Zoo's settings for sb3-contrib's RecurrentPPO on CartPole, for equal work. As there, the actor
# and the critic have an LSTM each: with one agent, that is what mappo adds to ppo.
env: {id: "gym:CartPole-v1"}
total_steps: 1e8
eval: {points: 1}
algo:
  name: mappo
  gamma: 0.98
  num_envs: 8
  rollout_steps: 32
  epochs: 20
  minibatches: 1
  lr: 1e-3
  gae_lambda: 0.8
  entropy_weight: 0
  value_clip: 0.2
  network: {layers: [], memory: lstm, memory_width: 64, head_layers: [64], layer_norm: false}
