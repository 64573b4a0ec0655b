"""Using a trained policy outside training.

- `export` writes a policy as one file. `export_interface` defines that file's inputs and outputs,
  `onnx` translates JAX to ONNX, and `export_check` tests the file before it is written.
- `player` acts with a policy in the user's own loop.
- `video` records an episode.
- `play` lets a person play a game with a policy.
"""
