env: {id: kuhn}
eval: {metric: exploitability, mode: min}
algo: {name: ppo}
