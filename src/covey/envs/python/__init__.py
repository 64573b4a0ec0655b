"""PettingZoo and Gymnasium environments, which run in worker processes.

`env` and `vector_env` are the training process's side, and `processes` joins it to the workers.
The other modules run in the workers, and so do not import JAX.
"""
