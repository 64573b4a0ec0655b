env: {id: "smax:3m"}
total_steps: 4e5
eval: {metric: win_rate, points: 10}
algo:
  name: transfqmix
  gamma: 0.97
  num_envs: 32
  updates: 1
  epsilon_decay: 0.1
  replay: {window: 8, burn_in: 1, capacity: 50000}
  network: {transformer: {inner_width: 64, embedding_relu: true}}
