"""The mixer, and the learner that has it."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.qmix import QMIX
from covey.algorithms.qplex.config import DuplexConfig, QPLEXConfig
from covey.networks.layers import MLP
from covey.networks.mixers import ActionMixer, Chosen


class DuplexMixer(ActionMixer):
    """Q_tot = Σ (w Q + b) + Σ (λ − 1) sg(A), where A = w (Q − max Q), w > 0 and λ ≥ 0.

    Only λ sees the joint action. It scales advantages, which are never positive, so each agent's
    best action is still the team's.
    """

    w: MLP
    b: MLP
    of_state: MLP
    of_agents: MLP
    of_actions: MLP
    heads: int = eqx.field(static=True)

    def __init__(
        self, config: DuplexConfig, utilities: int, choices: int, state: int, key: PRNGKeyArray
    ) -> None:
        keys, hidden, heads = jax.random.split(key, 5), config.head_layers, config.heads
        self.w = MLP(state, [config.hypernet_width], keys[0], outputs=utilities)
        self.b = MLP(state, [config.hypernet_width], keys[1], outputs=utilities)
        self.of_state = MLP(state, hidden, keys[2], outputs=heads)
        self.of_agents = MLP(state, hidden, keys[3], outputs=heads * utilities)
        both = state + utilities * choices
        self.of_actions = MLP(both, hidden, keys[4], outputs=heads * utilities)
        self.heads = heads

    def __call__(
        self,
        utilities: Float[Array, "time env utility"],
        state: Float[Array, "time env state"],
        chosen: Chosen,
    ) -> Float[Array, "time env 1"]:
        w = jnp.abs(self.w(state)) + 1e-10
        advantage = jax.lax.stop_gradient(w * (utilities - chosen.best))
        both = jnp.concatenate([state, jax.lax.collapse(chosen.actions, -2)], axis=-1)
        gates = jax.nn.sigmoid(self.of_agents(state)) * jax.nn.sigmoid(self.of_actions(both))
        gates = gates.reshape(*state.shape[:-1], self.heads, -1)
        weight = (jnp.abs(self.of_state(state))[..., None] * gates).sum(-2)
        terms = w * utilities + self.b(state) + (weight - 1) * advantage
        return terms.sum(-1, keepdims=True, where=chosen.living)


class QPLEX(QMIX):
    Config = QPLEXConfig
    config: QPLEXConfig

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> DuplexMixer:
        choices = self.spec.actions.choices  # type: ignore[union-attr]
        return DuplexMixer(self.config.mixer, utilities, choices, state_size, key)
