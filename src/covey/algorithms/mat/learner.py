"""PPO with a ratio for each agent, given the actions of those before it."""

from typing import Any, ClassVar

from jaxtyping import Array, PRNGKeyArray

from covey.algorithms.mat.blocks import ATTENTIVE, RETENTIVE, Kit
from covey.algorithms.mat.config import MATConfig, SableConfig
from covey.algorithms.mat.network import TeamNetwork, TeamPolicy
from covey.algorithms.ppo.learner import PPO, PPOSamples
from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.learning.base import ABILITIES, Clock
from covey.learning.config import LearnerConfig
from covey.maths.averages import Shards
from covey.networks.network import Outputs
from covey.policies.policy import Action, assess


class MAT(PPO):
    Config: ClassVar[type[LearnerConfig]] = MATConfig
    kit: ClassVar[Kit] = ATTENTIVE
    team = True
    abilities = tuple(name for name in ABILITIES if name != "memory")

    def __init__(self, config: MATConfig, spec: EnvSpec, shards: Shards) -> None:
        super().__init__(config, spec, shards)
        self.require_team()

    @classmethod
    def make_policy(cls, config: Any, spec: EnvSpec, key: PRNGKeyArray) -> Any:
        return TeamPolicy(TeamNetwork(cls.kit, config, spec, key))

    def policy(self, state: Any) -> Any:
        return TeamPolicy(state.model.actor)

    def act(
        self, state: Any, memory: Any, timestep: TimeStep, noise: Array, clock: Clock
    ) -> tuple[Any, Action, tuple[Array, Array]]:
        later, action, outputs = state.model.actor.act(memory[0], timestep, noise)
        log_probability, _ = assess(outputs, timestep, action)
        return (later, None), action, (log_probability, outputs["value"])

    def outputs(self, state: Any, start: Any, samples: PPOSamples) -> Outputs:
        return state.model.actor(start[0], samples.timestep, samples.action)[1]


class Sable(MAT):
    Config = SableConfig
    kit = RETENTIVE
    abilities = ABILITIES
