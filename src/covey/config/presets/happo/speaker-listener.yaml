env: {id: "jaxmarl:MPE_simple_speaker_listener_v4"}
total_steps: 3e5
eval: {points: 10}
algo:
  name: happo
  gamma: 0.95
  lr: 2e-3
  gae_lambda: 0.95
  value_clip: 0.2
  network: {memory: none, layers: [64, 64]}
