env: {id: "gym:Pendulum-v1"}
total_steps: 3e4
eval: {points: 10, greedy: true}
algo: {name: isac, num_envs: 8, updates: 32, lr: 2e-3, critic_lr: 3e-3}
