# A large entropy bonus keeps every opening in play, so that the greedy move is a sound one.
env: {id: "pettingzoo:classic/tictactoe-v3", max_steps: 9}
total_steps: 3e5
eval: {greedy: true, points: 10, episodes: 64}
algo:
  name: ppo
  entropy_weight: 0.3
  gae_lambda: 0.95
  value_clip: 0.2
  network: {encoder: flat, layers: [128, 128], memory: none, layer_norm: false}
