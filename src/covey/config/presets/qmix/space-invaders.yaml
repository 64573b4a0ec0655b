# Two players as a team, from the console's RAM, without the bonus for the other being hit.
preset: qmix/entombed
env:
  id: "atari:space_invaders_v2"
  options: {sticky: 0.25, hit_bonus: false}
  team_reward: sum
  parts: {observation: vector} # A vector is standardised, and raw bytes are not.
total_steps: 5e5
algo:
  gamma: 0.98
  batch_size: 32
  updates: 6
  target_period: 50
  epsilon_end: 0.02
  lr: 1e-3
  reward_scale: 0.05
  replay: {window: 12, burn_in: 0}
  network: {layers: [256, 128], memory: none, standardise: true}
  mixer: {width: 32, hypernet_width: 32}
