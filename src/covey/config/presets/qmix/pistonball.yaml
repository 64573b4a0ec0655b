# As ppo/pistonball, with three moves for each piston. The mixer sees the whole screen.
env:
  id: "pettingzoo:butterfly/pistonball-v6"
  options: {continuous: false}
  team_reward: shared
  max_steps: 125
  parts: {observation: vector}
  host: {image_size: 16}
total_steps: 8e3
eval: {points: 4, episodes: 8}
algo:
  name: qmix
  gamma: 0.9
  num_envs: 8
  rollout_steps: 2
  batch_size: 8
  warmup_steps: 1000
  td_lambda: 0.6
  target_period: 50
  epsilon_decay: 0.6
  reward_scale: 0.1
  lr: 1e-3
  standardise_values: false
  replay: {capacity: 20000, window: 8}
  network: {memory: none, agent_id: false}
  mixer: {width: 16, hypernet_width: 32, softmax_weights: false}
