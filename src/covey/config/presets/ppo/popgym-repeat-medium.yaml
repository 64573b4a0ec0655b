# Name the suit that was dealt 32 cards ago. Needs: pip install popgym
# A rollout must hold both a card and its answer for a gradient to join them. An action changes only
# its own reward, so a low discount removes noise.
env: {id: "gym:popgym:popgym-RepeatPreviousMedium-v0"}
total_steps: 2e5
algo:
  name: ppo
  gamma: 0.5
  num_envs: 8
  rollout_steps: 128
  network: {memory: lru}
