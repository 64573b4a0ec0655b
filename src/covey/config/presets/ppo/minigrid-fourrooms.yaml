# This is another name for ppo/minigrid-fourrooms-cpu.
preset: ppo/minigrid-fourrooms-cpu
