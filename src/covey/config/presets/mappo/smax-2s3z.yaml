preset: mappo/smax-3m
env: {id: "smax:2s3z"}
total_steps: 1e6
