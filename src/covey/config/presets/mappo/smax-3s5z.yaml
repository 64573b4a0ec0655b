preset: mappo/smax-2s3z
env: {id: "smax:3s5z"}
