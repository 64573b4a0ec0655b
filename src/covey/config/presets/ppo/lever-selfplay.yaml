# Without other-play, each seed settles on a lever of its own choosing.
preset: ppo/lever-nzsc
env: {options: {other_play: false}}
