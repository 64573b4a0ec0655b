"""What the training loop asks of an algorithm."""

from abc import abstractmethod
from collections.abc import Collection, Mapping
from typing import Any, ClassVar, NamedTuple, Protocol

from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep
from covey.core.spec import Discrete, EnvSpec, MultiDiscrete
from covey.envs.wrappers import Seats
from covey.learning.config import LearnerConfig
from covey.learning.optimiser import Optimiser
from covey.maths.averages import WHOLE, Metrics, Shards
from covey.policies.policy import AbstractPolicy, Action, Noise

ABILITIES = ("value", "discount", "time_limit", "memory", "masks", "credit", "resume")
"""What `check_algorithm` can try, and what an algorithm claims unless it says otherwise."""


class Clock(NamedTuple):
    """Where a run stands. It counts rollouts, as steps would overflow 32 bits."""

    rollouts: Int[Array, ""]
    total: Int[Array, ""]


class Workload(NamedTuple):
    """How much learning a rollout brings.

    Attributes:
        updates: Gradient steps per rollout.
        batch_steps: Environment steps in the batch of each, over all shards.
        setting: What to change for a smaller batch, as advice.
        idle_rollouts: The rollouts at the start that bring none.
        whole_episodes: It keeps whole episodes, and so must know how long they can be.
    """

    updates: int
    batch_steps: int
    setting: str = "Lower algo.num_envs"
    idle_rollouts: int = 0
    whole_episodes: bool = False


class Learner(Protocol):
    """Pure functions of a state: any tree of arrays. Each shard of each seed has its own.

    Attributes:
        weights: Where in the state its weights are, beginning with the policy's, for `init_from`.
    """

    weights: tuple[str, ...] = ()

    @abstractmethod
    def init(self, key: PRNGKeyArray) -> Any:
        """A new state. The shards of a seed get the same key."""

    @abstractmethod
    def policy(self, state: Any) -> AbstractPolicy:
        """What is evaluated, saved and exported."""

    @abstractmethod
    def update(
        self, state: Any, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Any, Metrics]:
        """Learn from one rollout: the next state, and this shard's metrics for the log."""

    @abstractmethod
    def workload(self) -> Workload: ...

    def initial_carry(self, state: Any, envs: int) -> Any:
        """What `act` first takes. It goes on across episodes: clear it where `first` is set."""
        return self.policy(state).initial_carry(envs)

    def act(
        self, state: Any, carry: Any, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, Any]:
        """One exploring step: the next carry, the actions, and extras to keep in the rollout."""
        return *self.policy(state).decide(carry, timestep.for_acting(), noise), None

    def reset_options(self, state: Any, own: Mapping[str, tuple[float, ...]]) -> Seats | None:
        """Each copy's per-seat settings for new episodes, in place of the environment's `own`."""
        return None

    def with_partners(self, state: Any, policy: AbstractPolicy) -> AbstractPolicy:
        """One of its policies, together with those that it trains with."""
        return policy

    def inherit(self, sources: Mapping[str, list[AbstractPolicy]]) -> dict[str, Any]:
        """Given the policies of the config's `sources`: parts of a new state, by their places."""
        return {}

    def buffer(self, state: Any) -> Any:
        """The part of the state that holds experience, for the estimate of memory."""
        return None


class Algorithm(Learner):
    """A learner that `algo.name` can name. covey makes it, so it keeps nothing but in its state.

    Attributes:
        Config: The class of its settings.
        actions: The kinds of action that it can take.
        team: It learns from the team's reward, not each agent from its own.
        abilities: What `check_algorithm` holds it to, besides the two above.
    """

    Config: ClassVar[type[LearnerConfig]] = LearnerConfig
    actions: ClassVar[tuple[type, ...]] = (Discrete, MultiDiscrete)
    team: ClassVar[bool] = False
    abilities: ClassVar[Collection[str]] = ABILITIES

    def __init__(self, config: Any, spec: EnvSpec, shards: Shards = WHOLE) -> None:
        self.config, self.spec, self.shards = config.with_defaults(), spec, shards
        self.optimiser = Optimiser(config, shards)

    @classmethod
    def make_learner(cls, config: Any, spec: EnvSpec, shards: Shards) -> Learner:
        return cls(config, spec, shards)

    @classmethod
    def make_policy(cls, config: Any, spec: EnvSpec, key: PRNGKeyArray) -> AbstractPolicy:
        """An untrained policy, whose shapes a saved one fills."""
        learner = cls.make_learner(config, spec, WHOLE)
        return learner.policy(learner.init(key))

    def workload(self) -> Workload:
        return Workload(1, self.config.rollout_size)

    def require_team(self) -> None:
        """Refuse an environment that has no team reward."""
        if self.spec.team_reward is None:
            raise InputError(
                f"algo.name: {self.config.name} learns as one team, but this environment's agents "
                "have opposed rewards, so there is no team reward. Use iql or ppo."
            )
