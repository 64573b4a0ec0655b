env: {id: spread-continuous}
total_steps: 3e5
eval: {points: 10, greedy: true}
algo: {name: masac, updates: 8}
