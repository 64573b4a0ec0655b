"""What the training loop asks of an algorithm."""

import copy
from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol, Self

from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep, blank_timestep
from covey.core.spec import Discrete, EnvSpec, MultiDiscrete
from covey.envs.wrappers import SeatSettings
from covey.learning.config import LearnerConfig
from covey.learning.optimiser import Optimiser
from covey.maths.averages import UNSHARDED, Metrics, Shards
from covey.policies.policy import AbstractPolicy, Action, Noise

ABILITIES = ("value", "discount", "time_limit", "memory", "masks", "credit", "resume")
"""The abilities that `check_algorithm` tests, unless an algorithm lists others."""


class Clock(NamedTuple):
    """A run's progress, for schedules. It counts rollouts, because steps would overflow 32 bits.

    Attributes:
        rollouts: The number of rollouts so far.
        total: The number of rollouts in the whole run.
    """

    rollouts: Int[Array, ""]
    total: Int[Array, ""]


class Workload(NamedTuple):
    """How much learning follows each rollout. The estimate of a run's memory reads this.

    Attributes:
        updates: The number of gradient steps after each rollout.
        batch_steps: The number of environment steps in each gradient step's batch, over all shards.
        setting: The advice to print if a batch does not fit in memory.
        idle_rollouts: The number of warm-up rollouts, which are followed by no learning.
        whole_episodes: Whether the learner stores whole episodes, and so needs a known horizon.
    """

    updates: int
    batch_steps: int
    setting: str = "Lower algo.num_envs"
    idle_rollouts: int = 0
    whole_episodes: bool = False


class Learner(Protocol):
    """Pure functions of a state, which is any pytree of arrays.

    Each shard of each seed has a separate state. The first four methods are required.

    Attributes:
        weights: The paths of the weights within the state, which `init_from` copies. The path of
            the policy's network comes first.
    """

    weights: tuple[str, ...] = ()

    @abstractmethod
    def init(self, key: PRNGKeyArray) -> Any:
        """Return a new state. All the shards of a seed get the same key."""

    @abstractmethod
    def policy(self, state: Any) -> AbstractPolicy:
        """Return the policy that is evaluated, saved and exported."""

    @abstractmethod
    def update(
        self, state: Any, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Any, Metrics]:
        """Learn from one rollout. Return the next state, and this shard's metrics for the log."""

    @abstractmethod
    def workload(self) -> Workload:
        """Return how much learning follows each rollout."""

    def initial_carry(self, state: Any, envs: int) -> Any:
        """Return the first carry for `act`, which is usually the agents' memory.

        The carry goes on across episodes, so `act` must clear it where `timestep.first` is set.
        """
        return self.policy(state).initial_carry(envs)

    def policy_carry(self, carry: Any) -> Any:
        """Return the part of the carry of `act` that is the policy's, for passing on messages."""
        return carry

    def act(
        self, state: Any, carry: Any, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, Any]:
        """Take one exploring step. Return the next carry, the actions and `rollout.extras`."""
        carry, action = self.policy(state).decide(carry, timestep.for_acting(), noise)
        return carry, action, None

    def reset_options(
        self, state: Any, defaults: Mapping[str, tuple[float, ...]]
    ) -> SeatSettings | None:
        """Return each environment's per-seat settings for its next episodes.

        `defaults` has the environment's settings by seat. Returning None keeps them.
        """
        return None

    def with_partners(self, state: Any, policy: AbstractPolicy) -> AbstractPolicy:
        """Join one of this learner's policies with any fixed policies that it trains beside."""
        return policy

    def inherit(self, sources: Mapping[str, list[AbstractPolicy]]) -> dict[str, Any]:
        """Return the parts of a new state that come from other runs, by their paths in the state.

        `sources` has the policies that each setting of the type `PolicySources` names.
        """
        return {}

    def buffer(self, state: Any) -> Any:
        """Return the part of the state that stores experience, for the estimate of memory."""
        return None


class Algorithm(Learner):
    """A learner that `algo.name` can name.

    covey constructs it, possibly several times, so everything that changes must be in its state.

    Attributes:
        Config: The class of its settings.
        actions: The kinds of action space that it supports.
        team: Whether it learns from the team's reward, and not from each agent's.
        abilities: What `check_algorithm` tests, besides what `actions` and `team` imply.
    """

    Config: ClassVar[type[LearnerConfig]] = LearnerConfig
    actions: ClassVar[tuple[type, ...]] = (Discrete, MultiDiscrete)
    team: ClassVar[bool] = False
    abilities: ClassVar[Collection[str]] = ABILITIES
    _template_timestep: TimeStep | None = None

    def __init__(self, config: Any, spec: EnvSpec, shards: Shards = UNSHARDED) -> None:
        self.config = config.with_defaults(spec)
        self.spec = spec
        self.shards = shards
        self.optimiser = Optimiser(config, shards)

    @classmethod
    def make_learner(cls, config: Any, spec: EnvSpec, shards: Shards) -> Learner:
        """Return the learner to train. An override may return a wrapper around the algorithm."""
        return cls(config, spec, shards)

    @classmethod
    def make_policy(cls, config: Any, spec: EnvSpec, key: PRNGKeyArray) -> AbstractPolicy:
        """Return an untrained policy. Loading a saved policy fills in its weights."""
        learner = cls.make_learner(config, spec, UNSHARDED)
        return learner.policy(learner.init(key))

    def workload(self) -> Workload:
        return Workload(updates=1, batch_steps=self.config.rollout_size)

    def require_team(self) -> None:
        """Raise an error if the environment has no team reward."""
        if self.spec.team_reward is None:
            raise InputError(
                f"algo.name: {self.config.name} learns as one team, but this environment's agents "
                "have opposed rewards, so there is no team reward. Use iql or ppo."
            )

    # The rest is for wrappers that show the algorithm only some of the seats.

    @property
    def needs_all_seats(self) -> bool:
        """Whether `update` must be given the steps of all the agents, as a mixer must."""
        return False

    def template_timestep(self) -> TimeStep:
        """Return a time step with the shapes of those that `update` gets, without batch axes."""
        if self._template_timestep is None:
            return blank_timestep(self.spec)
        return self._template_timestep

    def with_template_timestep(self, timestep: TimeStep) -> Self:
        """Return a copy of the algorithm whose `init` prepares for time steps of these shapes."""
        algorithm = copy.copy(self)
        algorithm._template_timestep = timestep
        return algorithm
