# The blocks are as in Mava, Sable's reference implementation.
preset: mat/lbf-15x15
algo:
  name: sable
  lr: 4e-3
  blocks: {feedforward: false, normalise_outputs: true, step_encoding: false}
