preset: ppo-mlp.yaml
seeds: 8
