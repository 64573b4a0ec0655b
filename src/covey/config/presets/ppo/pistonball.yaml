# Twenty pistons, each from its own picture. The return is each piston's.
# agent_id is off, as pistons that know their index can score with a timed wave, without looking.
env:
  id: "pettingzoo:butterfly/pistonball-v6"
  team_reward: shared
  max_steps: 125
  global_state: false
  parts: {observation: vector} # Standardised pixels learn far sooner than plain ones.
  host: {image_size: 16}
total_steps: 15e3
eval: {points: 5, episodes: 8}
algo:
  name: ppo
  gamma: 0.95
  num_envs: 8
  rollout_steps: 16
  epochs: 3
  gae_lambda: 0.8
  entropy_weight: 0.005
  lr: 1e-3
  value_clip: 0.2
  network: {memory: none, activation: tanh, agent_id: false, layer_norm: false}
