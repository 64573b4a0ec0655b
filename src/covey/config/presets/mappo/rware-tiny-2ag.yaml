preset: ppo/rware
env: {id: warehouse, options: {agents: 2, shelf_rows: 1, request_queue_size: 2}}
total_steps: 6e6
algo: {name: mappo, network: {layers: [128], memory: none}}
