"""MAPPO (Yu et al. 2022): PPO with the team's reward, and a critic of the global state.

Everything else, including the loss, is in ppo/learner.py.
"""

from dataclasses import replace
from typing import Any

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
    """Multi-agent PPO. The centralised critic is used only in training."""

    team = True

    @classmethod
    def heads(cls, config: PPOConfig, spec: EnvSpec) -> dict[str, Head]:
        return policy_heads(spec)  # The critic gives the value, so the actor has no value head.

    def make_critic(self, key: PRNGKeyArray) -> Network | EncodingCritic:
        """Return a network with the actor's settings, whose observation is the global state.

        If the environment has no global state, all the agents' observations take its place. The
        critic needs no messages, and a user's network is made for an agent's observation.
        """
        built_in: dict[str, Any] = {"communication": "none", "factory": None, "options": {}}
        network = self.config.network.model_copy(update=built_in)
        state = self.spec.state
        if self._critic_encodes_images():
            return EncodingCritic(network, self.spec, key)
        if not (network.reads_entities and isinstance(state, Entities)):
            # The state is read as one vector. A transformer needs entities, so a GRU replaces it.
            memory = "gru" if network.reads_entities else network.memory
            network = network.model_copy(update={"encoder": "flat", "memory": memory})
            state = Vector(blank_timestep(self.spec).global_state().size)
        return Network(network, replace(self.spec, observation=state), VALUE_HEAD, key)

    def _critic_encodes_images(self) -> bool:
        """Return whether the critic reads observations that the actor passes to an encoder."""
        network = self.config.network
        if self.spec.state is not None or not self.config.encode_state:
            return False
        if network.encoder == "flat" or network.reads_entities:
            return False
        parts = jax.tree.leaves(self.spec.observation)
        return any(isinstance(part, Grid | Image) for part in parts)
