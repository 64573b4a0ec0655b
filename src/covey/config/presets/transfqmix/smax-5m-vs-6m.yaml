preset: transfqmix/smax-3m
env: {id: "smax:5m_vs_6m"}
total_steps: 6e5
eval: {points: 6, episodes: 32}
