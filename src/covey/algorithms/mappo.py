"""MAPPO (Yu et al. 2022): PPO with a critic of the global state, and the team's reward."""

from dataclasses import replace

import jax
from jaxtyping import PRNGKeyArray

from covey.algorithms.ppo.config import PPOConfig
from covey.algorithms.ppo.learner import PPO
from covey.core.rollout import blank_timestep
from covey.core.spec import Entities, EnvSpec, Grid, Image, Vector
from covey.networks.critics import VALUE_HEAD, EncodingCritic
from covey.networks.network import Network
from covey.networks.torsos import Head
from covey.policies.policy import policy_heads


class MAPPO(PPO):
    team = True

    @classmethod
    def heads(cls, config: PPOConfig, spec: EnvSpec) -> dict[str, Head]:
        return policy_heads(spec)

    def make_critic(self, key: PRNGKeyArray) -> Network | EncodingCritic:
        """It is like the actor; but with no entities to read, a GRU replaces a transformer."""
        network, state = self.config.network, self.spec.state
        parts = jax.tree.leaves(self.spec.observation)
        pictures = any(isinstance(part, Grid | Image) for part in parts)
        encodes = self.config.encode_state and network.encoder != "flat"
        if pictures and encodes and state is None and not network.reads_entities:
            return EncodingCritic(network, self.spec, key)
        if not (network.reads_entities and isinstance(state, Entities)):
            memory = "gru" if network.reads_entities else network.memory
            network = network.model_copy(update={"encoder": "flat", "memory": memory})
            state = Vector(blank_timestep(self.spec).global_state().size)
        return Network(network, replace(self.spec, observation=state), VALUE_HEAD, key)
