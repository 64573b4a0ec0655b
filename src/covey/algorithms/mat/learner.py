"""The learners of MAT and Sable, which are PPO with another network.

Each agent has a separate probability ratio, as in PPO. The only difference is that an agent's
probabilities are conditioned on the actions of the agents before it.
"""

from typing import Any, ClassVar

from jaxtyping import Array, PRNGKeyArray

from covey.algorithms.mat.blocks import MAT_BLOCKS, SABLE_BLOCKS, BlockType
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
    """The Multi-Agent Transformer, whose agents attend to each other within one step."""

    Config: ClassVar[type[LearnerConfig]] = MATConfig
    block_type: ClassVar[BlockType] = MAT_BLOCKS
    team = True
    abilities = tuple(name for name in ABILITIES if name != "memory")

    def __init__(self, config: MATConfig, spec: EnvSpec, shards: Shards) -> None:
        super().__init__(config, spec, shards)
        self.require_team()

    @classmethod
    def make_policy(cls, config: Any, spec: EnvSpec, key: PRNGKeyArray) -> Any:
        return TeamPolicy(TeamNetwork(cls.block_type, config, spec, key))

    def policy(self, state: Any) -> Any:
        return TeamPolicy(state.model.actor)

    def act(
        self, state: Any, memory: Any, timestep: TimeStep, noise: Array, clock: Clock
    ) -> tuple[Any, Action, tuple[Array, Array]]:
        """Sample the team's actions, and record their log-probabilities and the values."""
        actor_memory, _ = memory  # The second part is for a separate critic, which MAT lacks.
        actor_memory, action, outputs = state.model.actor.act(actor_memory, timestep, noise)
        log_probability, _ = assess(outputs, timestep, action)
        return (actor_memory, None), action, (log_probability, outputs["value"])

    def outputs(self, state: Any, start: Any, samples: PPOSamples) -> Outputs:
        """Run the network for PPO's loss, feeding the decoder the actions that were taken."""
        actor_memory, _ = start
        _, outputs = state.model.actor(actor_memory, samples.timestep, samples.action)
        return outputs


class Sable(MAT):
    """MAT with retention in place of attention, so that the team remembers its whole episode."""

    Config = SableConfig
    block_type = SABLE_BLOCKS
    abilities = ABILITIES
