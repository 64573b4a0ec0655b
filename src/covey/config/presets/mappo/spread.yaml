preset: ppo/spread
algo: {name: mappo}
