env: {id: spread-continuous}
total_steps: 3e5
eval: {points: 10, greedy: true}
algo: {name: masac, gamma: 0.9, updates: 8}
