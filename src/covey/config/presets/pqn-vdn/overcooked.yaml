# Training adds the shaped rewards; evaluation pays only for soups, 20 each. The whole kitchen is in
# view, so the agents have no memory.
env: {id: "jaxmarl:overcooked", options: {layout: cramped_room, shaping: 0.5}}
total_steps: 5e5
eval: {points: 10, episodes: 16}
algo:
  name: pqn-vdn
  td_lambda: 0.5
  num_envs: 64
  rollout_steps: 16
  epsilon_end: 0.2
  network: {encoder: flat, memory: none}
