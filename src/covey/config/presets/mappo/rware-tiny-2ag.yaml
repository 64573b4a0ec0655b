preset: ppo/rware
env: {options: {request_queue_size: 2}}
total_steps: 1e7
algo: {name: mappo}
