preset: ppo/tictactoe
env: {id: "pettingzoo:classic/connect_four-v3", max_steps: 42}
total_steps: 3e5
eval: {episodes: 32}
algo: {gamma: 0.9, lr: 2e-3, entropy_weight: 0.25}
