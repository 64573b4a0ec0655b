"""The interface that the collectors for JAX environments and for Python environments share."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import ArrayLike, Float, PRNGKeyArray

from covey.core.rollout import Rollout, TimeStep
from covey.devices.compiling import Program
from covey.devices.mesh import DeviceMesh
from covey.envs.task import Task
from covey.envs.wrappers import SeatSettings
from covey.policies.policy import AbstractPolicy, Action, Noise
from covey.rollouts.keys import EpisodeKey

Act = Callable[[Any, TimeStep, Noise], tuple[Any, Action, Any]]
"""A function from a carry, a time step and noise to the next carry, the actions and any extras."""
Actor = Callable[[Any, Any], tuple[Act, PRNGKeyArray, Any]]
"""A function from a training state and the run's total rollouts to an `Act`, a key and a carry."""
OnFrame = Callable[[Any, Float[np.ndarray, " 1+agent"]], None]
"""A function that is given each step's picture and rewards: the team's, then each agent's."""
EpisodeStats = dict[str, Float[np.ndarray, "seed episode ..."]]
"""Each episode's statistics by name, such as "return" and "episode_length"."""


class RolloutSize(NamedTuple):
    """The size of one seed's rollout: `envs` parallel environments take `steps` steps each."""

    envs: int
    steps: int


class Collector(Protocol):
    """Plays a task, for training and for evaluation. A learner never knows which collector fed it.

    A JAX environment is played by `collect`, inside the compiled training step. A Python
    environment cannot be, so `play_ahead` collects its rollout before that step is called.

    Attributes:
        programs: The compiled programs that the two `prepare_` methods have made.
    """

    task: Task
    programs: list[Program]

    def init(self, key: PRNGKeyArray, envs: int) -> Any:
        """Return the initial state of `envs` parallel environments, to keep in a `TrainState`."""

    def at(self, progress: ArrayLike) -> "Collector":
        """Return the collector whose `collect` is at this point of the curricula, from 0 to 1."""
        return self

    def collect(
        self,
        envs: Any,
        act: Act,
        carry: Any,
        key: PRNGKeyArray,
        steps: int,
        seats: SeatSettings | None,
    ) -> tuple[Any, Rollout]:
        """Return one shard's environments after `steps` steps, and their rollout. This is pure.

        Args:
            carry: What `act` takes at the first step, such as the agents' hidden states.
            seats: Each environment's per-seat settings, for episodes yet to take a step.
        """

    def prepare_ahead(
        self, mesh: DeviceMesh, actor: Actor, state: Any, size: RolloutSize
    ) -> Rollout | None:
        """Compile what `play_ahead` needs and return its rollouts' shapes, or None if unused."""
        return None

    def play_ahead(self, state: Any, total: int, start: Callable[[], EpisodeKey]) -> Rollout | None:
        """Return the next rollout of every seed and shard, or None if `collect` gives it.

        The first call begins new episodes, seeded by `start()`.
        """
        return None

    def prepare_episodes(
        self,
        mesh: DeviceMesh,
        template: AbstractPolicy,
        count: int,
        greedy: bool,
        on_frame: OnFrame | None,
    ) -> None:
        """Compile what `episodes` needs to play `count` episodes with policies like `template`."""

    def episodes(
        self, policy: AbstractPolicy, key: EpisodeKey, wanted: int | None = None
    ) -> EpisodeStats:
        """Play `count` episodes, or the first `wanted`, to their ends, with each seed's policy."""

    def close(self) -> None:
        """Stop any worker processes."""
        return None
