# As qmix/lbf-10x10, but each agent sees only two cells in each direction.
preset: qmix/lbf-10x10
env: {options: {fov: 2}}
