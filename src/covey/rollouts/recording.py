"""Playing whole episodes and keeping every step, for `covey record`.

The random numbers are those of the collectors' `episodes`, so these are the episodes that an
evaluation plays. The loop is in Python, so that no room is taken by steps that are never played.
"""

from collections.abc import Iterator
from contextlib import closing
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, Shaped

from covey.core.rollout import Outcome, TimeStep
from covey.envs.jax_adapter import JaxAdapterState
from covey.envs.python.env import PythonTask
from covey.envs.python.vector_env import VectorEnv, outcome_of, timestep_of
from covey.envs.task import Task
from covey.envs.wrappers import Wrapper
from covey.maths.batching import select, take
from covey.policies.policy import AbstractPolicy, Noise, draw_noise
from covey.rollouts.jax_collector import keys_of_step
from covey.rollouts.keys import FINAL_EVALUATION, EpisodeKey


class RecordedStep(NamedTuple):
    """One step of several episodes.

    Attributes:
        valid: Whether the episode was still under way. If not, the other fields mean nothing.
        timestep: What the agents saw before they acted.
        state: The environment's own state at that moment.
        options: The values of the episode's randomised options.
        carry: The policy's carry after it has read `timestep`.
        outputs: The outputs of the policy's network, from which `action` was chosen.
        outcome: What followed from `action`, without the next time step.
    """

    valid: Bool[np.ndarray, "*batch"]
    timestep: TimeStep
    state: Any
    options: dict[str, Any]
    carry: Any
    outputs: dict[str, Shaped[Array, "*batch agent item"]]
    action: Shaped[Array, "*batch agent item"]
    outcome: Outcome


def record_episodes(
    task: Task,
    policy: AbstractPolicy,
    episodes: int,
    *,
    root_seed: int,
    seed_index: int,
    batch_size: int,
    greedy: bool,
) -> RecordedStep:
    """Play the first `episodes` of a seed's final evaluation, `batch_size` at a time.

    The result has NumPy arrays with the axes [episode, time]. A short episode is padded with copies
    of its last step.
    """

    @jax.jit
    def decide(policy: AbstractPolicy, carry: Any, timestep: TimeStep, noise: Noise) -> tuple:
        outputs = policy.outputs(carry, timestep.for_acting())
        return *policy.perform(carry, timestep, noise, greedy), outputs

    def play(envs: "_JaxEpisodes | _PythonEpisodes", number: int) -> Iterator[RecordedStep]:
        playing = np.arange(envs.count) < episodes - number * batch_size
        timestep = envs.reset(EpisodeKey(root_seed, FINAL_EVALUATION, number), playing)
        carry = policy.initial_carry(envs.count)
        while playing.any():
            state, options = envs.state_and_options(playing)
            carry, action, outputs = decide(policy, carry, timestep, envs.noise())
            outcome = envs.step(action, playing)
            kept = outcome._replace(successor=None)  # type: ignore[arg-type]
            step = RecordedStep(playing, timestep, state, options, carry, outputs, action, kept)
            yield jax.tree.map(_to_numpy, step)
            playing = playing & ~np.asarray(outcome.ended)
            timestep = outcome.successor

    task = task.for_evaluation()
    envs: _JaxEpisodes | _PythonEpisodes
    if isinstance(task, PythonTask):
        envs = _PythonEpisodes(task, seed_index, batch_size)
    else:
        envs = _JaxEpisodes(task, policy, seed_index, min(batch_size, episodes))
    with closing(envs):
        batches = [_stack(list(play(envs, number))) for number in range(-(-episodes // batch_size))]

    recorded = []
    longest = max(batch.valid.shape[1] for batch in batches)
    for batch in batches:
        lengths = batch.valid.sum(1, keepdims=True)
        index = np.arange(envs.count)[:, None], np.minimum(np.arange(longest), lengths - 1)
        recorded.append(take(batch, index)._replace(valid=np.arange(longest) < lengths))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[:episodes], *recorded)


def _stack(steps: list[RecordedStep]) -> RecordedStep:
    return jax.tree.map(lambda *leaves: np.stack(leaves, axis=1), *steps)


def _to_numpy(array: Any) -> np.ndarray:
    """Return an array in a type that NumPy can save. A random key becomes its raw data."""
    if isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    array = np.asarray(array)
    return array.astype(np.float32) if array.dtype == jnp.bfloat16 else array


class _JaxEpisodes:
    """One episode in each of `count` JAX environments."""

    def __init__(self, task: Task, policy: AbstractPolicy, seed_index: int, count: int) -> None:
        self.count = count
        self._task = task
        seats = policy.reset_options(count, Wrapper(task.env).seats)

        def reset(key: EpisodeKey) -> tuple:
            reset_keys, step_keys = key.episode_keys(seed_index, jnp.arange(count))
            return *jax.vmap(task.reset)(reset_keys, seats), step_keys

        def noise(step_keys: Array, time: Int[Array, ""]) -> Noise:
            noise_keys, _ = keys_of_step(step_keys, time)
            return jax.vmap(lambda key: draw_noise(key, task.spec))(noise_keys)

        def step(step_keys: Array, time: Int[Array, ""], state: Any, action: Array) -> tuple:
            _, env_keys = keys_of_step(step_keys, time)
            next_state, outcome = jax.vmap(task.step)(env_keys, state, action)
            return select(outcome.ended, state, next_state), outcome

        self._reset = jax.jit(reset)
        self._noise = jax.jit(noise)
        self._step = jax.jit(step)

    def reset(self, key: EpisodeKey, playing: Bool[np.ndarray, " env"]) -> TimeStep:
        self._time = 0
        self._state, timestep, self._step_keys = self._reset(key)
        return timestep

    def noise(self) -> Noise:
        return self._noise(self._step_keys, self._time)

    def step(self, action: Array, playing: Bool[np.ndarray, " env"]) -> Outcome:
        self._state, outcome = self._step(self._step_keys, self._time, self._state, action)
        self._time += 1
        return outcome

    def state_and_options(self, playing: Bool[np.ndarray, " env"]) -> tuple[Any, dict[str, Any]]:
        """Return the innermost environment's state, and the randomised options."""
        env = self._task.env
        state = self._state.env
        while isinstance(env, Wrapper):
            state = env.unwrap(state)
            env = env.env
        if isinstance(state, JaxAdapterState):
            state = state.inner
        return state, getattr(self._state, "options", {})

    def close(self) -> None:
        pass


class _PythonEpisodes:
    """One episode in each of `count` Python environments."""

    def __init__(self, task: PythonTask, seed_index: int, count: int) -> None:
        self.count = count
        self._task = task.without_state() if task.env.inspection.state_error else task
        self._seed_index = seed_index
        self._envs = VectorEnv(self._task, count, "Recorded environment")
        self._noise = jax.jit(
            lambda key, time: draw_noise(jax.random.fold_in(key, time), task.spec, count)
        )
        self._state_shape: tuple[int, ...] | None = None

    def reset(self, key: EpisodeKey, playing: Bool[np.ndarray, " env"]) -> TimeStep:
        self._time = 0
        self._key = key.key(self._seed_index)
        seeds = key.env_seeds(1, self.count, first_seed=self._seed_index)
        return timestep_of(self._task.spec, self._envs.reset(seeds, playing))

    def noise(self) -> Noise:
        return self._noise(self._key, self._time)

    def step(self, action: Array, playing: Bool[np.ndarray, " env"]) -> Outcome:
        self._time += 1
        return outcome_of(self._task, self._envs.step_some(np.asarray(action), playing))

    def state_and_options(self, playing: Bool[np.ndarray, " env"]) -> tuple[Any, dict[str, Any]]:
        """Return each attribute `state`, which is NaN if its shape changes, and the options."""
        indices = np.flatnonzero(playing).tolist()
        by_env = {index: self._envs.state_and_options(index) for index in indices}
        first_state, first_options = next(iter(by_env.values()))
        if self._state_shape is None:
            self._state_shape = first_state.shape
        states = np.full((self.count, *self._state_shape), np.nan)
        options = [first_options] * self.count
        for index, (state, values) in by_env.items():
            options[index] = values
            if state.shape == self._state_shape:
                states[index] = state
        by_name = {name: np.array([row[name] for row in options]) for name in first_options}
        return states if states.size else None, by_name

    def close(self) -> None:
        self._envs.close()
