# Self-play on a 5 × 5 board, for a CPU. With less entropy, the pair never learns to fetch the key.
env: {id: cee, options: {width: 5, height: 5, view: 3, metrics: main}}
total_steps: 2e6
eval: {points: 10}
algo:
  name: ppo
  gamma: 0.98
  num_envs: 64
  rollout_steps: 32
  epochs: 1
  minibatches: 2
  entropy_weight: 0.1
  value_clip: 0.2
  network: {memory_width: 32, agent_id: false, layer_norm: false}
