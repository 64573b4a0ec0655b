"""PPO with a ratio for each agent, given the actions of those before it."""

from typing import Any, ClassVar

from jaxtyping import Array, PRNGKeyArray

from covey import extend
from covey.algorithms.sequence.blocks import ATTENTIVE, RETENTIVE, Kit
from covey.algorithms.sequence.config import MATConfig, SableConfig
from covey.algorithms.sequence.network import TeamNetwork, TeamPolicy


class MAT(extend.PPO):
    Config: ClassVar[type[extend.LearnerConfig]] = MATConfig
    kit: ClassVar[Kit] = ATTENTIVE
    team = True
    abilities = tuple(name for name in extend.ABILITIES if name != "memory")

    def __init__(self, config: MATConfig, spec: extend.EnvSpec, shards: extend.Shards) -> None:
        super().__init__(config, spec, shards)
        self.require_team()

    @classmethod
    def make_policy(cls, config: Any, spec: extend.EnvSpec, key: PRNGKeyArray) -> Any:
        return TeamPolicy(TeamNetwork(cls.kit, config, spec, key))

    def policy(self, state: Any) -> Any:
        return TeamPolicy(state.model.actor)

    def act(
        self, state: Any, memory: Any, timestep: extend.TimeStep, noise: Array, clock: extend.Clock
    ) -> tuple[Any, extend.Action, tuple[Array, Array]]:
        later, action, outputs = state.model.actor.act(memory[0], timestep, noise)
        log_probability, _ = extend.assess(outputs, timestep, action)
        return (later, None), action, (log_probability, outputs["value"])

    def outputs(self, state: Any, start: Any, samples: extend.PPOSamples) -> extend.Outputs:
        return state.model.actor(start[0], samples.timestep, samples.action)[1]


class Sable(MAT):
    Config = SableConfig
    kit = RETENTIVE
    abilities = extend.ABILITIES
