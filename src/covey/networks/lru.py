"""The linear recurrent unit (LRU) of Orvieto et al. (2023).

    h_t = a h_{t−1} + g (B x_t)
    y_t = Re(C h_t) + D x_t

The hidden state h is complex, and a, g and D act element by element. So at each step, each state
shrinks by |a| and turns by the angle of a. The turning records how long ago an input arrived.

A complex vector is stored as its real parts followed by its imaginary parts, because the kernels,
the optimiser and the exported files all work on real numbers.
"""

import math
from typing import NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey import kernels
from covey.networks.layers import MLP, Dense, product, projection


class Decay(eqx.Module):
    """The factor a = exp(−exp(ν) + i exp(θ)), whose size is below 1 whatever ν is.

    It stays in float32 at any `precision`, since bfloat16 would round 0.999 to 1. The optimiser
    exempts it from weight decay.
    """

    nu: Float[Array, " state"]
    theta: Float[Array, " state"]

    def __call__(self) -> Float[Array, " 2*state"]:
        radius = jnp.exp(-jnp.exp(self.nu))
        phase = jnp.exp(self.theta)
        return jnp.concatenate([radius * jnp.cos(phase), radius * jnp.sin(phase)])


class ComplexState(NamedTuple):
    """An LRU's hidden state, which stays in float32 at any `precision`."""

    parts: Float[Array, "*row 2*state"]


class LRU(eqx.Module):
    """A residual block: the linear recurrence, and then a gated linear unit.

    Attributes:
        project: The layer that gives the inputs the block's width.
        decay: The factor a.
        log_gain: The logarithm of g. At first g = √(1 − |a|²), so all states have equal variance.
        input_weight: The matrix B.
        output_weight: The real part of C, above the negative of its imaginary part.
        skip: The diagonal of D.
        gate: The gated linear unit's layer. Without it, the outputs would be linear in the past.
    """

    project: MLP
    decay: Decay
    log_gain: Float[Array, " state"]
    input_weight: Float[Array, "width 2*state"]
    output_weight: Float[Array, "2*state width"]
    skip: Float[Array, " width"]
    gate: Dense

    def __init__(
        self,
        inputs: int,
        width: int,
        key: PRNGKeyArray,
        *,
        states: int | None,
        min_radius: float,
        max_radius: float,
        max_phase: float,
    ) -> None:
        states = states or width
        project_key, radius_key, phase_key, input_key, output_key, gate_key = jax.random.split(
            key, 6
        )
        self.project = projection(inputs, width, project_key)

        # The factors a begin spread evenly over a ring in the complex plane.
        squared_radius = jax.random.uniform(
            radius_key, (states,), minval=min_radius**2, maxval=max_radius**2
        )
        phase = max_phase * (1 - jax.random.uniform(phase_key, (states,)))  # This is never 0.
        self.decay = Decay(nu=jnp.log(-0.5 * jnp.log(squared_radius)), theta=jnp.log(phase))
        self.log_gain = 0.5 * jnp.log(1 - squared_radius)

        self.input_weight = jax.random.normal(input_key, (width, 2 * states)) / math.sqrt(2 * width)
        self.output_weight = jax.random.normal(output_key, (2 * states, width)) / math.sqrt(states)
        self.skip = jnp.zeros(width)
        self.gate = Dense(width, 2 * width, gate_key)

    def initial(self) -> ComplexState:
        return ComplexState(jnp.zeros(len(self.output_weight)))

    def __call__(
        self,
        state: ComplexState,
        inputs: Float[Array, "time row input"],
        first: Bool[Array, "time row"],
    ) -> tuple[ComplexState, Float[Array, "time row width"]]:
        x = self.project(inputs)
        state, y = self.recurrence(state, x, first)
        return state, x + jax.nn.glu(self.gate(y))

    def recurrence(
        self, state: ComplexState, x: Float[Array, "time row width"], first: Bool[Array, "time row"]
    ) -> tuple[ComplexState, Float[Array, "time row width"]]:
        """Return the last h and every y, by the equations at the top of this file."""
        gain = jnp.tile(jnp.exp(self.log_gain), 2)
        added = product(x, self.input_weight * gain)
        hidden = kernels.lru(state.parts, added.astype(jnp.float32), first, self.decay())
        y = product(hidden.astype(x.dtype), self.output_weight) + self.skip * x
        return ComplexState(hidden[-1]), y
