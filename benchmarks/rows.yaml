# The rows of docs/results.md. A row's name is a preset's, unless it has `train`.
#   train      the arguments of `covey train`. runs/NAME is another row's run.
#   seeds      3 by default.
#   score      the metric that is shown; by default, the preset's eval.metric.
#   published  the figure to compare with, its source, and how its task differs.
#   idle       also measure doing nothing.
#   tests      by label, `covey eval` or `covey crossplay` and what follows the run's folder.

iql/spread:
  tests: &in_jaxmarl {jaxmarl: "eval env.id=jaxmarl:MPE_simple_spread_v3"}
vdn/spread: {tests: *in_jaxmarl}
vdn/spread-fast: {tests: *in_jaxmarl}
qmix/spread: {tests: *in_jaxmarl}
ppo/spread: {tests: *in_jaxmarl}
mappo/spread: {tests: *in_jaxmarl}

iql/lbf:
mappo/smax-3m:
mappo/smax-2s3z:
  published: 0.94 (Mava's MAPPO, 10M steps)
mappo/smax-2s3z-fast:
ppo/overcooked: {seeds: 10}
ppo/overcooked-fast:
ppo/rware:

ppo/minigrid-empty:
ppo/minigrid-empty-fast:
ppo/minigrid-memory:
memory-none: {train: ppo/minigrid-memory algo.network.memory=none}

qmix/entombed: {idle: true}

ppo/lever-selfplay: &one_shot
  seeds: 8
  tests: {crossplay: "crossplay --episodes 10000 --grid env.options.noise=0,2,5"}
ppo/lever-nzsc: *one_shot
ppo/lever-meta: *one_shot
ppo/lever-iterated-selfplay: &iterated {seeds: 8, tests: {crossplay: crossplay}}
ppo/lever-iterated-nzsc: *iterated
ppo/cee-small: {tests: {crossplay: crossplay}}
