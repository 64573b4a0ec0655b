# The same PPO on Gymnasium's CartPole, for equal work with SBX.
preset: ppo-mlp.yaml
env: {id: "gym:CartPole-v1"}
