# From pictures of 96 × 96 pixels. The agent starts anywhere, so it has to look.
preset: ppo/minigrid-empty
env: {id: "xland:MiniGrid-EmptyRandom-6x6", options: {view: rgb, view_size: 3}}
total_steps: 6e4
algo: {num_envs: 32, minibatches: 4, lr: 1e-3}
