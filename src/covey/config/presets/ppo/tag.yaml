# Three predators and one prey, each side with a learner of its own.
preset: ppo/spread
env: {id: "jaxmarl:MPE_simple_tag_v3"}
total_steps: 2e6
eval: {points: 10}
algo: {gamma: 0.9, network: {memory: none, layers: [64, 64], head_layers: []}}
