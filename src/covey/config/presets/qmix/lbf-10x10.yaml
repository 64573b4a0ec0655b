# Jumanji's form of Foraging-10x10-3p-3f.
preset: iql/lbf
env: {options: {grid_size: 10, agents: 3, food: 3, cooperative: false, time_limit: 50}}
eval: {metric: return}
algo:
  name: qmix
  gamma: 0.9
  batch_size: 48
  updates: 4
  lr: 2e-3
  td_lambda: 0.6
  epsilon_decay: 0.15
  replay: {capacity: 100000}
  network: {layers: [128, 128], memory: mingru}
  mixer: {width: 16, hypernet_width: 32, softmax_weights: false}
