"""Two whole networks of your own: one with a complex state, and one that sees the whole team.

cd examples && covey train ppo algo.network.factory=py:own_network:Oscillators
"""

import equinox as eqx
import jax
import jax.numpy as jnp

from covey.extend import MLP


class Oscillators(eqx.Module):
    """A linear recurrence of complex numbers, h ← a h + B x, with a form for whole sequences."""

    encode: MLP
    log_rate: jax.Array
    phase: jax.Array
    write: jax.Array
    read: MLP

    def __init__(self, spec, inputs, key, width: int = 64, states: int = 32):
        encode_key, write_key, read_key = jax.random.split(key, 3)
        self.encode = MLP(inputs.flat.size, [width], encode_key, layer_norm=True)
        self.log_rate = jnp.linspace(-4, -1, states)
        self.phase = jnp.linspace(0, jnp.pi / 2, states)
        self.write = jax.random.normal(write_key, (width, states), jnp.complex64) / width
        self.read = MLP(width + 2 * states, [width], read_key, layer_norm=True)

    def initial(self):
        return jnp.zeros(len(self.phase), jnp.complex64)

    def __call__(self, state, inputs):
        """Take one step. covey has already reset the state if an episode begins here."""
        x = self.encode(inputs.flat)
        state = self.decay() * state + x @ self.write
        return state, self.features(x, state)

    def sequence(self, state, inputs, first):
        """Take many steps in a parallel scan. Here the resets are this method's job."""
        x = self.encode(inputs.flat)
        factors = jnp.where(first[:, None], 0, self.decay())

        def compose(earlier, later):
            return earlier[0] * later[0], earlier[1] * later[0] + later[1]

        factors, added = jax.lax.associative_scan(compose, (factors, x @ self.write))
        states = factors * state + added
        return states[-1], self.features(x, states)

    def decay(self):
        return jnp.exp(-jnp.exp(self.log_rate) + 1j * self.phase)

    def features(self, x, state):
        return self.read(jnp.concatenate([x, state.real, state.imag], axis=-1))


class Huddle(eqx.Module):
    """A network with no memory, in which each agent gets the maximum of the messages it hears."""

    sees_team = True

    speak: MLP
    read: MLP

    def __init__(self, spec, inputs, key, width: int = 64):
        speak_key, read_key = jax.random.split(key)
        self.speak = MLP(inputs.flat.size, [width], speak_key)
        self.read = MLP(2 * width, [width], read_key)

    def initial(self):
        return None

    def __call__(self, state, inputs):
        messages = self.speak(inputs.flat)  # [agent, width], and never negative
        others = inputs.hears & ~jnp.eye(len(messages), dtype=bool)
        heard = jnp.where(others[:, :, None], messages, 0).max(axis=1)
        features = self.read(jnp.concatenate([messages, heard], axis=-1))
        return state, {"features": features, "message": messages}
