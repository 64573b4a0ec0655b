"""QPLEX's mixer, and the learner that uses it. The loss is in q_learning/learner.py."""

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from covey.algorithms.q_learning.mixers import (
    ActionMixer,
    Chosen,
    GlobalState,
    TeamValue,
    Utilities,
)
from covey.algorithms.qmix import QMIX
from covey.algorithms.qplex.config import DuplexConfig, QPLEXConfig
from covey.networks.layers import MLP


class DuplexMixer(ActionMixer):
    """The duplex duelling mixer.

        Q_tot = Σ (w Q + b) + Σ (λ − 1) A        A = w (Q − max Q),  w > 0,  λ ≥ 0

    The sums are over the agents, and no gradient flows through the advantages A. Only λ depends on
    the joint action. It scales advantages, which are never positive, so the team's best joint
    action is still each agent's best action.

    Attributes:
        w: The network from the state to each agent's weight.
        b: The network from the state to each agent's bias.
        of_state: The first of three networks whose outputs multiply to give one head's part of λ.
            It gives a scale for each head.
        of_agents: The second gives a gate for each head and agent, from the state.
        of_actions: The third gives another such gate, from the state and the joint action.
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
        """Build the mixer for these numbers of utilities, actions and features of the state."""
        w_key, b_key, state_key, agents_key, actions_key = jax.random.split(key, 5)
        hidden = config.head_layers
        gates = config.heads * utilities
        self.w = MLP(state, [config.hypernet_width], w_key, outputs=utilities)
        self.b = MLP(state, [config.hypernet_width], b_key, outputs=utilities)
        self.of_state = MLP(state, hidden, state_key, outputs=config.heads)
        self.of_agents = MLP(state, hidden, agents_key, outputs=gates)
        self.of_actions = MLP(state + utilities * choices, hidden, actions_key, outputs=gates)
        self.heads = config.heads

    def __call__(self, utilities: Utilities, state: GlobalState, chosen: Chosen) -> TeamValue:
        w = jnp.abs(self.w(state)) + 1e-10
        advantage = jax.lax.stop_gradient(w * (utilities - chosen.best))

        joint_action = jax.lax.collapse(chosen.actions, -2)
        state_and_action = jnp.concatenate([state, joint_action], axis=-1)
        agent_gates = jax.nn.sigmoid(self.of_agents(state))
        action_gates = jax.nn.sigmoid(self.of_actions(state_and_action))
        gates = (agent_gates * action_gates).reshape(*state.shape[:-1], self.heads, -1)
        lam = (jnp.abs(self.of_state(state))[..., None] * gates).sum(-2)

        terms = w * utilities + self.b(state) + (lam - 1) * advantage
        return terms.sum(-1, keepdims=True, where=chosen.living)


class QPLEX(QMIX):
    """Q-learning from the team's reward, with a `DuplexMixer`."""

    Config = QPLEXConfig
    config: QPLEXConfig

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> DuplexMixer:
        choices = self.spec.actions.choices  # type: ignore[union-attr]
        return DuplexMixer(self.config.mixer, utilities, choices, state_size, key)
