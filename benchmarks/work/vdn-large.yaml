# A batch that can fill a GPU. Each step is learned from once.
preset: vdn/spread-fast
total_steps: 2e9
eval: {points: 1}
algo: {num_envs: 8192, batch_size: 2048, updates: 4}
