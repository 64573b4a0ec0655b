preset: mappo/smax-3m
env: {id: "smax:2s3z"}
