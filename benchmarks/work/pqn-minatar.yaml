# purejaxql's PQN on MinAtar's Breakout, for equal work.
env: {id: "gymnax:Breakout-MinAtar"}
total_steps: 1e9
eval: {points: 1}
algo:
  name: pqn
  num_envs: 128
  rollout_steps: 32
  epochs: 2
  minibatches: 32
  lr: 5e-4
  gamma: 0.99
  td_lambda: 0.65
  normalise_rewards: false
  network: {grid_channels: [16], layers: [128], memory: none, layer_norm: true}
