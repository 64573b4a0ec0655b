# Twice the learning from each step, for a better score in the same number of steps.
preset: vdn/spread-fast
eval: {points: 20}
algo: {updates: 16, td_lambda: 0, lr: 2e-3}
