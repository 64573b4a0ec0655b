"""What plays an environment, whether that is compiled or stepped by worker processes."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol

import numpy as np
from jaxtyping import Float, PRNGKeyArray

from covey.core.rollout import Rollout, TimeStep
from covey.devices.compiling import Program
from covey.devices.mesh import DeviceMesh
from covey.envs.task import Task
from covey.envs.wrappers import Seats
from covey.policies.policy import AbstractPolicy, Action, Noise
from covey.rollouts.keys import EpisodeKey

Act = Callable[[Any, TimeStep, Noise], tuple[Any, Action, Any]]
Actor = Callable[[Any, Any], tuple[Act, PRNGKeyArray, Any]]
"""From a shard's state and the run's length: how to act, a rollout's key, and the carry."""
OnFrame = Callable[[Any, Float[np.ndarray, " 1+agent"]], None]
"""Takes a picture of the reset and of each step, with the team's reward for it and each agent's."""
EpisodeStats = dict[str, Float[np.ndarray, "seed episode ..."]]


class RolloutPlan(NamedTuple):
    """`envs` copies for each seed take `steps` steps."""

    envs: int
    steps: int


class Collector(Protocol):
    """A learner never knows which kind fed it. Whatever is `prepare`d joins `programs`."""

    task: Task
    programs: list[Program]

    def init(self, key: PRNGKeyArray, envs: int) -> Any:
        """What a shard's state holds of its copies of the environment."""

    def collect(
        self, envs: Any, act: Act, carry: Any, key: PRNGKeyArray, steps: int, seats: Seats | None
    ) -> tuple[Any, Rollout]:
        """A shard's next rollout, as a pure function, unless rollouts have to be played ahead."""

    def prepare_ahead(
        self, mesh: DeviceMesh, actor: Actor, state: Any, plan: RolloutPlan
    ) -> Rollout | None:
        """If rollouts have to be played outside the compiled update: their shapes on the mesh."""
        return None

    def play_ahead(self, state: Any, total: int, start: Callable[[], EpisodeKey]) -> Rollout | None:
        """The next such rollout, of every seed and shard. The first begins new episodes."""
        return None

    def prepare_episodes(
        self, mesh: DeviceMesh, like: AbstractPolicy, count: int, greedy: bool, show: OnFrame | None
    ) -> None: ...

    def episodes(
        self, policy: AbstractPolicy, draw: EpisodeKey, wanted: int | None = None
    ) -> EpisodeStats:
        """Play `count` episodes, or the first `wanted`, to their ends, with each seed's policy."""

    def close(self) -> None:
        """Stop any worker processes."""
        return None
