preset: ppo/rware
algo: {name: mappo}
