"""Training on a library's own vector form of a task, in this process, with no workers.

Only the forms that are known to be the same task as the single environment are used. Each of their
environments has a seed of its own, and begins its next episode on the step that ends the last.
"""

import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import Any, Protocol

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from covey.core.errors import EnvError
from covey.core.spec import EnvSpec
from covey.core.system import cores
from covey.envs.config import EnvConfig, parse_env_id
from covey.envs.python.protocol import VectorStep

_CARTPOLE = "gymnasium.envs.classic_control.cartpole:CartPoleEnv"


class VectorForm(Protocol):
    """Parallel environments of one agent. What they return is valid until the next call."""

    def reset(self, seeds: Int[np.ndarray, " env"]) -> Shaped[np.ndarray, "env ..."]:
        """Begin every environment's first episode, and return the observations."""

    def reset_ended(self, ended: Bool[np.ndarray, " env"]) -> Shaped[np.ndarray, "ended ..."]:
        """Begin these environments' next episodes, and return only their observations."""

    def step(self, actions: Int[np.ndarray, " env"]) -> VectorStep:
        """Step every environment, and reset none."""


def find_vector_form(config: EnvConfig) -> Callable[[int], VectorForm] | None:
    """Return a function that makes so many environments of `env.id`, if it has a vector form."""
    changes_reading = config.wrappers or config.parts or config.metrics or config.host.image_size
    if changes_reading or config.uses_format_2_rules:
        return None
    suite, name = parse_env_id(config.id)
    if suite == "ale":
        from covey.envs.python import ale

        threads = config.host.workers or cores()
        return partial(ale.AleGames, *ale.parse(name, config.options), threads=threads)
    if suite == "gym" and _is_cartpole(name, config.options):
        return partial(CartPoles, name, config.options.get("sutton_barto_reward", False))
    return None


def _is_cartpole(name: str, options: Mapping[str, Any]) -> bool:
    if not name.startswith("CartPole-") or options.keys() - {"sutton_barto_reward"}:
        return False
    import gymnasium

    spec = gymnasium.registry.get(name)
    return spec is not None and spec.entry_point == _CARTPOLE and bool(spec.vector_entry_point)


class CartPoles:
    """Gymnasium's vector form of CartPole, whose episodes start where the workers' would.

    Left to itself, it would spend a step on each reset, and draw all starts from one generator.
    """

    def __init__(self, name: str, sutton_barto_reward: bool, count: int) -> None:
        import gymnasium

        self._single: Any = gymnasium.make(name).unwrapped
        self._vector: Any = gymnasium.make_vec(
            name, count, "vector_entry_point", sutton_barto_reward=sutton_barto_reward
        )

    def reset(self, seeds: Int[np.ndarray, " env"]) -> Float[np.ndarray, "env 4"]:
        self._vector.reset(seed=0)
        self._generators = [np.random.default_rng(seed) for seed in seeds]
        return np.array([self._begin(index, int(seed)) for index, seed in enumerate(seeds)])

    def reset_ended(self, ended: Bool[np.ndarray, " env"]) -> Float[np.ndarray, "ended 4"]:
        indices = np.flatnonzero(ended).tolist()
        return np.array([self._begin(i, int(self._generators[i].integers(2**31))) for i in indices])

    def step(self, actions: Int[np.ndarray, " env"]) -> VectorStep:
        observation, reward, terminated, truncated, _ = self._vector.step(actions)
        return VectorStep(observation, reward, reward, terminated, truncated)

    def _begin(self, index: int, seed: int) -> Float[np.ndarray, " 4"]:
        observation, _ = self._single.reset(seed=seed)
        self._vector.state[:, index] = self._single.state
        self._vector.steps[index] = 0
        self._vector.prev_done[index] = False
        return observation


class InProcessEnvs:
    """A `VectorForm` behind the methods of `VectorEnv` that training uses."""

    def __init__(
        self, make: Callable[[int], VectorForm], spec: EnvSpec, record_type: np.dtype, count: int
    ) -> None:
        with _reporting_errors():
            self._form = make(count)
        self._horizon = spec.horizon
        self._steps = np.zeros(count, int)
        self._record_type = record_type
        self._has_scores = "scores" in (record_type.names or ())

    def reset(self, seeds: Int[np.ndarray, " env"]) -> np.ndarray:
        self._steps[:] = 0
        with _reporting_errors():
            return self._records(self._form.reset(seeds), first=True)

    def step(self, actions: Int[np.ndarray, "env 1"]) -> tuple[np.ndarray, np.ndarray]:
        with _reporting_errors():
            step = self._form.step(actions[:, 0])
            self._steps += 1
            truncated = ~step.terminated & (step.truncated | (self._steps >= self._horizon))
            results = self._records(step.observation, first=False)
            results["action"] = actions
            results["reward"] = step.reward[:, None]
            results["team_reward"] = step.reward
            results["terminated"] = step.terminated
            results["truncated"] = truncated
            results["alive"] = ~step.terminated[:, None]
            results["legal"][step.terminated, :, 1:] = False  # A dead agent has one choice.
            if self._has_scores:
                results["scores"] = step.score[:, None]

            ended = step.terminated | truncated
            if not ended.any():
                return results, results
            self._steps[ended] = 0
            next_records = results.copy()
            next_records[ended] = self._records(self._form.reset_ended(ended), first=True)
            return results, next_records

    def close(self) -> None:
        """Drop the environments, so that ale-py stops its threads now and not at exit."""
        vars(self).pop("_form", None)

    def _records(self, observation: np.ndarray, *, first: bool) -> np.ndarray:
        records = np.zeros(len(observation), self._record_type)
        records["observation"] = observation[:, None]
        records["first"] = first
        records["alive"] = True
        records["legal"] = True
        return records


@contextmanager
def _reporting_errors() -> Iterator[None]:
    try:
        yield
    except Exception:
        raise EnvError(f"The environments raised an error.\n\n{traceback.format_exc()}") from None
