# The published batches, λ and ε, for a tenth of the steps. Dense layers read the board, because
# convolutions are slow on a CPU.
env: {id: "gymnax:Breakout-MinAtar"}
total_steps: 1e6
eval: {points: 10, episodes: 16}
algo:
  name: pqn
  num_envs: 128
  minibatches: 32
  td_lambda: 0.65
  epsilon_end: 0.05
  epsilon_decay: 0.1
  network: {encoder: flat, layers: [128, 64], memory: none}
