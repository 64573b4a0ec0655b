# The quickest way found to a return of 0.9.
preset: ppo/minigrid-empty
total_steps: 3e4
eval: {points: 2}
algo: {num_envs: 32, minibatches: 4, lr: 3e-3}
