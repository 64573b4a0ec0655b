# Name the suit that was dealt four cards ago. Needs: pip install popgym
env: {id: "gym:popgym:popgym-RepeatPreviousEasy-v0"}
total_steps: 1e5
algo: {name: ppo, gamma: 0.5, epochs: 2, lr: 5e-3}
