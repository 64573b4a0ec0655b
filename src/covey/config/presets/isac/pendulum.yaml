env: {id: "gym:Pendulum-v1"}
total_steps: 5e4
eval: {points: 10, greedy: true}
algo: {name: isac, gamma: 0.99, num_envs: 16, updates: 64, lr: 2e-3, critic_lr: 3e-3, warmup_steps: 4000}
