# Two players as a team, from the console's RAM, without the bonus for the other being hit.
# Both see the same bytes, so each has its own network. Scores leave out the clip and the penalty.
env:
  id: "atari:space_invaders_v2"
  options: {hit_bonus: false, clip_rewards: true, hit_penalty: 3}
  team_reward: sum
  max_steps: 3000
  parts: {observation: vector} # A vector is standardised, and raw bytes are not.
total_steps: 2e6
eval: {points: 8, episodes: 8}
algo:
  name: ppo
  gamma: 0.98
  num_envs: 16
  rollout_steps: 128
  epochs: 2
  minibatches: 4
  optimiser: muon
  lr: 1e-2
  network: {layers: [256, 128], memory: none, shared: false}
