preset: ppo/lever-iterated-nzsc
env: {options: {other_play: false}}
