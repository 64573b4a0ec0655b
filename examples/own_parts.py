"""An encoder, a memory and a mixer of your own. Each is an Equinox module for one sample.

cd examples && covey train vdn algo.network.memory=py:own_parts:memory
"""

import equinox as eqx
import jax
import jax.numpy as jnp


def encoder(layout, key):
    """Return an algo.network.encoder, which maps a part of one agent's observation to a vector."""
    return eqx.nn.MLP(layout.size, 32, width_size=32, depth=1, key=key)


class Elman(eqx.Module):
    """The simplest recurrent cell. Its output is its hidden state."""

    linear: eqx.nn.Linear

    def initial(self):
        return jnp.zeros(self.linear.out_features)

    def __call__(self, state, inputs):
        state = jnp.tanh(self.linear(jnp.concatenate([state, inputs])))
        return state, state


def memory(inputs, width, key):
    """Return an algo.network.memory, which maps (state, inputs) to (state, `width` outputs)."""
    return Elman(eqx.nn.Linear(width + inputs, width, key=key))


class WeightedSum(eqx.Module):
    """A sum of the utilities, with positive weights that depend on the global state."""

    weights: eqx.nn.Linear

    def __call__(self, utilities, state):
        return utilities @ jax.nn.softplus(self.weights(state))


def mixer(utilities, state_size, key):
    """Return an algo.mixer.factory, which maps (utilities, global state) to the team's value."""
    return WeightedSum(eqx.nn.Linear(state_size, utilities, key=key))
