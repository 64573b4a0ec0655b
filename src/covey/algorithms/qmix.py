"""QMIX (Rashid et al. 2018): Q-learning with a monotonic mixer that reads the global state.

Each agent's utility q is its Q-value of the action that it chose. A two-layer mixing network turns
the utilities into the team's value:

    Q_tot = elu(q · W1 + b1) · w2 + b2

Hypernetworks compute W1, b1, w2 and b2 from the global state. W1 and w2 are made non-negative, so
that Q_tot rises with every q. So the team's best joint action is each agent's own best action, and
the agents can act without the mixer or the state.

The paper takes absolute values, which leaves the slope of Q_tot unbounded. The slope magnifies the
errors of every agent's maximum, and with six agents the values can diverge. So by default the
weights come from a softmax, as in REFIL (Iqbal et al. 2021).

q_learning/learner.py has the loss, which trains the agents and the mixer together through Q_tot.
Its `QModel.mix` standardises the state, and sets the utilities of dead agents to 0 while any
agent lives.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from covey.algorithms.q_learning.mixers import GlobalState, Mixer, TeamValue, Utilities
from covey.algorithms.vdn import VDN
from covey.networks.config import MixerConfig
from covey.networks.layers import MLP, Dense


class Mixing(NamedTuple):
    """The mixing network, elu(q · W1 + b1) · w2 + b2, with different weights at each step."""

    w1: Float[Array, "time sequence utility width"]
    b1: Float[Array, "time sequence width"]
    w2: Float[Array, "time sequence width"]
    b2: Float[Array, "time sequence 1"]

    def constrained(self, config: MixerConfig) -> "Mixing":
        """Make the weights non-negative, so that Q_tot never falls when a utility rises."""
        if not config.monotonic:
            return self
        if config.softmax_weights:  # The slopes of Q_tot then add up to at most 1.
            return self._replace(w1=jax.nn.softmax(self.w1, axis=-2), w2=jax.nn.softmax(self.w2))
        return self._replace(w1=jnp.abs(self.w1), w2=jnp.abs(self.w2))

    def __call__(self, utilities: Utilities) -> TeamValue:
        hidden = jax.nn.elu((utilities[..., None] * self.w1).sum(-2) + self.b1)
        return (hidden * self.w2).sum(-1, keepdims=True) + self.b2


class HyperMixer(Mixer):
    """QMIX's mixer, which PyMARL calls `QMixer`.

    Each of the four fields is the hypernetwork that computes one part of a `Mixing` from the global
    state. PyMARL calls them `hyper_w_1`, `hyper_b_1`, `hyper_w_final` and `V`.
    """

    w1: MLP
    b1: Dense
    w2: MLP
    b2: MLP
    config: MixerConfig = eqx.field(static=True)

    def __init__(self, config: MixerConfig, utilities: int, state: int, key: PRNGKeyArray) -> None:
        """Build the hypernetworks for this number of `utilities` and a `state` of this size."""
        w1_key, b1_key, w2_key, b2_key = jax.random.split(key, 4)
        width = config.width
        hidden = [config.hypernet_width]
        gain = config.init_scale
        self.w1 = MLP(state, hidden, w1_key, outputs=utilities * width, output_gain=gain)
        self.b1 = Dense(state, width, b1_key, gain=gain)
        self.w2 = MLP(state, hidden, w2_key, outputs=width, output_gain=gain)
        self.b2 = MLP(state, [width], b2_key, outputs=1, output_gain=gain)
        self.config = config

    def __call__(self, utilities: Utilities, state: GlobalState) -> TeamValue:
        mixing = Mixing(
            w1=self.w1(state).reshape(*utilities.shape, -1),
            b1=self.b1(state),
            w2=self.w2(state),
            b2=self.b2(state),
        )
        return mixing.constrained(self.config)(utilities)


class QMIX(VDN):
    """Q-learning from the team's reward, with a `HyperMixer`."""

    mixes_state = True

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        return HyperMixer(self.config.mixer, utilities, state_size, key)
