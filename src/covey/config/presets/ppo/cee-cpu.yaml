# This is another name for ppo/cee.
preset: ppo/cee
