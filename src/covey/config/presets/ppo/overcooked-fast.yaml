# The quickest way found to ten soups an episode. The whole kitchen is in view, so it has no memory.
preset: ppo/overcooked
env: {id: kitchen, options: {layout: cramped_room, shaping: 0.5}}
total_steps: 1.3e5
eval: {points: 2}
algo:
  num_envs: 32
  epochs: 4
  lr: 3e-3
  network: {layers: [64, 64], memory: none, head_layers: []}
