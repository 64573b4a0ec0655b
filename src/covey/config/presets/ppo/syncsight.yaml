# This is another name for ppo/syncsight-cpu.
preset: ppo/syncsight-cpu
