# Both agents' noise levels are drawn anew in every episode.
preset: ppo/lever-nzsc
env: {options: {noise: random}}
