"""Train Rejax in turns (see turns.py): time_rejax.py WORK

It runs Rejax's own iteration, with the settings of the file WORK in work/. As in Rejax's README,
several seeds are one `vmap`. Run it with a Python that has Rejax and gymnax 0.0.9.
"""

import sys
import time

import jax
import rejax
from turns import Turns

STEPS_PER_CALL = 16_384


def make_algorithm(work: str) -> tuple[rejax.Algorithm, int]:
    """Return the algorithm, and the number of environment steps in each of its iterations."""
    if work.startswith("ppo"):
        sizes = {"num_envs": 32, "num_steps": 32, "num_epochs": 4, "num_minibatches": 4}
        settings = {"learning_rate": 1e-3, "max_grad_norm": 0.5}
        network = {"activation": "tanh"}
        ppo = rejax.PPO.create(env="CartPole-v1", agent_kwargs=network, **sizes, **settings)
        return ppo, ppo.iteration_size
    kind, env = (rejax.DQN, "CartPole-v1") if work == "dqn-mlp" else (rejax.SAC, "Pendulum-v1")
    network = {"activation": "relu"}
    return kind.create(env=env, agent_kwargs=network, num_envs=16, max_grad_norm=10), 16


def main(work: str) -> None:
    algorithm, steps_per_iteration = make_algorithm(work)

    def train(state: object) -> object:
        iterations = STEPS_PER_CALL // steps_per_iteration
        return jax.lax.fori_loop(0, iterations, lambda _, x: algorithm.train_iteration(x), state)

    turns = Turns()
    began = time.perf_counter()
    key = jax.random.PRNGKey(0)
    seeds = 8 if work.endswith("seeds") else 1
    if seeds == 1:
        state = jax.jit(algorithm.init_state)(key)
    else:
        state = jax.jit(jax.vmap(algorithm.init_state))(jax.random.split(key, seeds))
        train = jax.vmap(train)
    compiled = jax.jit(train)
    for _ in range(2):  # The first call changes some weak types, so the second compiles again.
        state = jax.block_until_ready(compiled(state))
        turns.compile_seconds = turns.compile_seconds or time.perf_counter() - began

    done = 0
    while turns.tick(done):
        state = jax.block_until_ready(compiled(state))
        done += seeds * STEPS_PER_CALL
    turns.leave()


if __name__ == "__main__":
    main(sys.argv[1])
