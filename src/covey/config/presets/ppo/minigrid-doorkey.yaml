# Farama's MiniGrid, as it comes. Needs: pip install minigrid
env: {id: "gym:minigrid:MiniGrid-DoorKey-5x5-v0"}
total_steps: 1.5e5
algo: {name: ppo, lr: 2e-3, entropy_weight: 0.05, network: {encoder: flat}}
