# The same, where each agent sees two cells each way.
preset: qmix/lbf-10x10
env: {options: {fov: 2}}
