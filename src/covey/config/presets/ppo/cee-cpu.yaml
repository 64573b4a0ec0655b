# The full game, with a network and a run sized for a CPU. With more entropy, the pair
# stays on the safe cell.
preset: ppo/cee-small
env: {options: {width: 8, height: 8, view: 1}}
total_steps: 6e6
algo: {entropy_weight: 0.05, network: {memory_width: 64}}
