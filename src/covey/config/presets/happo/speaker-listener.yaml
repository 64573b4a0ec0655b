env: {id: "jaxmarl:MPE_simple_speaker_listener_v4"}
total_steps: 3e5
eval: {points: 10}
algo: {name: happo, gamma: 0.95, lr: 2e-3, network: {memory: none, layers: [64, 64]}}
