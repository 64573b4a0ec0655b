# Two players as a team, from the console's RAM, without the bonus for the other being hit.
preset: qmix/entombed
env:
  id: "atari:space_invaders_v2"
  options: {sticky: 0.25, hit_bonus: false}
  team_reward: sum
total_steps: 4e5
algo: {gamma: 0.97, updates: 2, reward_scale: 0.05, replay: {window: 16, burn_in: 4}}
