# Self-play on the full board. The safe cell pays nothing at first, and its full reward only at the
# end of training. Otherwise half of the pairs settle on it, and never search for the boxes.
env:
  id: cee
  options: {metrics: main}
  curriculum: {safe_reward: {start: -1.0, end: 1.5}}
total_steps: 3e6
eval: {points: 10}
algo:
  name: ppo
  gamma: 0.98
  num_envs: 64
  epochs: 1
  minibatches: 2
  optimiser: muon
  lr: 1e-2
  entropy_weight: 0.05
  network: {agent_id: false}
