# Farama's MiniGrid, as it comes. Needs: pip install minigrid
env: {id: "gym:minigrid:MiniGrid-DoorKey-5x5-v0"}
total_steps: 1e5
algo: {name: ppo, lr: 2e-3, network: {encoder: flat}}
