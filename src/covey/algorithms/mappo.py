"""MAPPO (Yu et al. 2022): PPO with a critic of the global state, and the team's reward."""

from dataclasses import replace

import jax
from jaxtyping import PRNGKeyArray

from covey import extend


class MAPPO(extend.PPO):
    team = True

    @classmethod
    def heads(cls, config: extend.PPOConfig, spec: extend.EnvSpec) -> dict[str, extend.Head]:
        return extend.policy_heads(spec)

    def make_critic(self, key: PRNGKeyArray) -> extend.Network | extend.EncodingCritic:
        """It is like the actor; but with no entities to read, a GRU replaces a transformer."""
        network, state = self.config.network, self.spec.state
        parts = jax.tree.leaves(self.spec.observation)
        pictures = any(isinstance(part, extend.Grid | extend.Image) for part in parts)
        encodes = self.config.encode_state and network.encoder != "flat"
        if pictures and encodes and state is None and not network.reads_entities:
            return extend.EncodingCritic(network, self.spec, key)
        if not (network.reads_entities and isinstance(state, extend.Entities)):
            memory = "gru" if network.reads_entities else network.memory
            network = network.model_copy(update={"encoder": "flat", "memory": memory})
            state = extend.Vector(extend.blank_timestep(self.spec).global_state().size)
        return extend.Network(
            network, replace(self.spec, observation=state), extend.VALUE_HEAD, key
        )
