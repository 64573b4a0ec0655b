"""Gymnasium and PettingZoo environments ("Python environments"), which run in worker processes.

One step travels like this:

1. `vector_env`: in the training process, `VectorEnv.step` takes the actions of all environments.
2. `processes`: `Workers` sends each worker process its share of the actions through a pipe.
3. `worker`: the worker steps each of its environments, and resets any whose episode has ended.
4. `adapter`: `Adapter` turns the array of actions into a dictionary by agent (`actions`), calls the
   environment's `step`, and writes the result into one NumPy record (`observations`).
5. `protocol`: the record lies in shared memory, from where `VectorEnv` reads it.

`Adapter` knows only PettingZoo's parallel interface. `making` creates an environment and gives it
that interface, through `gym` for Gymnasium and `turns` for turn-based games. `atari` and `ale`
preprocess the Atari games. A few tasks train without workers, through `vector_forms`.

Before training, `env` opens the environment: it pickles the factory (`pickling`), and has a worker
inspect one instance (`inspection`). The inspection finds the spec, whether the agents are a team
(`teams`, `known_games`), and what the wrappers do (`wrapper_inspection`).

Only `env` and `vector_env` may import JAX, because workers have to start quickly. Those two,
`processes` and `protocol` must load without Gymnasium and PettingZoo, which are optional.
"""
