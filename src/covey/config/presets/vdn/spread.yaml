# Twice the learning from each step, for a better score in the same number of steps.
preset: vdn/spread-fast
total_steps: 2e6
eval: {points: 20}
algo: {gamma: 0.9, updates: 16, td_lambda: 0, epsilon_end: 0.05, epsilon_decay: 0.1}
