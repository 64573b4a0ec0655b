# Rejax's SAC on Pendulum, with its default batch and 16 environments, for equal work.
env: {id: "gymnax:Pendulum-v1"}
total_steps: 1e9
eval: {points: 1}
algo:
  name: isac
  gamma: 0.99
  num_envs: 16
  rollout_steps: 1
  batch_size: 256
  updates: 1
  lr: 3e-4
  critic_lr: 3e-4
  target_tau: 0.01
  replay: {capacity: 131072}
  network: {standardise: false}
