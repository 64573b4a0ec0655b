# Farama's MiniGrid, with no wrappers. Needs: pip install minigrid
env: {id: "gym:minigrid:MiniGrid-DoorKey-5x5-v0"}
total_steps: 2e5
algo:
  name: ppo
  gamma: 0.95
  lr: 1e-3
  entropy_weight: 0.1
  gae_lambda: 0.95
  value_clip: 0.2
  network: {encoder: flat, layer_norm: false}
