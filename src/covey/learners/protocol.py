"""What the training loop asks of a learner, and the settings that every learner has."""

from typing import Any, ClassVar, NamedTuple, Protocol

from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.averages import Means
from covey.core.rollout import Percept, Rollout
from covey.core.settings import Count, Fraction, Positive
from covey.core.spec import EnvSpec
from covey.learners.optimiser import OptimiserConfig
from covey.networks.bodies import Head, NetworkConfig
from covey.networks.policy import Action, Noise, Policy

SWITCHES = ("population_entropy",)
"""Numbers whose being 0 leaves a part of the program out."""


class LearnerConfig(OptimiserConfig):
    name: str
    gamma: Fraction = 0.99
    """The discount."""
    num_envs: Count = 16
    """Copies of the environment, for each seed."""
    rollout_steps: Count = 8
    """Steps that each copy takes between two rounds of learning."""
    reward_scale: Positive = 1.0
    """Rewards are multiplied by this for learning. Reports are unscaled."""
    network: NetworkConfig = NetworkConfig()

    @property
    def rollout_size(self) -> int:
        """Environment steps in one rollout, all copies together."""
        return self.num_envs * self.rollout_steps

    def heads(self, spec: EnvSpec) -> dict[str, Head]:
        """The outputs of the policy's network."""
        raise NotImplementedError

    def as_data(self) -> dict[str, float | int]:
        """The settings that fix no shape and no branch, so that one compiled program serves all."""
        numbers = {name: value for name, value in self if isinstance(value, float)}
        return {name: value for name, value in numbers.items() if value or name not in SWITCHES}

    @property
    def divisible(self) -> dict[str, int]:
        """The sizes that the number of shards must divide, by the settings that fix them."""
        return {"algo.num_envs": self.num_envs}


class Clock(NamedTuple):
    """Where a run stands. It counts rollouts, as steps would overflow 32 bits."""

    rollouts: Int[Array, ""]
    total: Int[Array, ""]


class Learner(Protocol):
    """Pure functions of a learner's state. Each shard of a run has its own copy of that state.

    Attributes:
        weights: Where in the state its weights are, beginning with the policy's.
    """

    weights: ClassVar[tuple[str, ...]]

    def init(self, key: PRNGKeyArray) -> Any: ...

    def initial_memory(self, state: Any, envs: int) -> Any:
        """The memory that `act` carries."""

    def act(
        self, state: Any, memory: Any, percept: Percept, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, Any]:
        """One exploring step: the next memory, the actions, and extras to keep in the rollout."""

    def update(
        self, state: Any, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Any, Means]:
        """Learn from one rollout: the next state, and this shard's figures for the log."""

    def policy(self, state: Any) -> Policy: ...

    def workload(self) -> "Workload": ...


class Workload(NamedTuple):
    """How much learning a rollout brings.

    Attributes:
        updates: Gradient steps per rollout.
        batch_steps: Environment steps in the batch of each, over all shards.
        setting: What to change for a smaller batch, as advice.
        idle_rollouts: The rollouts at the start that bring none.
    """

    updates: int
    batch_steps: int
    setting: str
    idle_rollouts: int = 0
