"""Muon's steps, against values worked by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from toys import close, quickly

from covey.envs.spread import Spread
from covey.extend import Head, Mean, Network, NetworkConfig, Optimiser, OptimiserConfig
from covey.learning.muon import direction
from covey.maths.arrays import by_name

SINGULAR_VALUES = [1.018629, 1.005632]
"""What the iteration makes of diag(3, 4)."""


def steps(weights, *gradients, rate=1.0):
    """Return how far the weights have moved after a step down each gradient."""
    optimiser = Optimiser(OptimiserConfig(optimiser="muon", max_grad_norm=1e9))

    def run(moved):
        state = optimiser.init(moved)
        for gradient in gradients:

            def loss(x, gradient=gradient):
                products = jax.tree.map(jnp.vdot, x, gradient)
                return Mean(sum(jax.tree.leaves(products)), 1.0), {}

            moved, state, _ = optimiser.minimise(loss, moved, state, rate)
        return jax.tree.map(jnp.subtract, weights, moved)

    return quickly(run, weights)


@pytest.mark.parametrize(
    ("scale", "expected"), [(1, SINGULAR_VALUES), (100, SINGULAR_VALUES), (0, [0, 0])]
)
def test_the_size_of_a_step_ignores_the_size_of_the_gradient(scale, expected):
    gradient = {"w": scale * jnp.diag(jnp.array([3.0, 4.0]))}
    close(steps({"w": jnp.zeros((2, 2))}, gradient)["w"], np.diag(expected))


def test_a_layer_with_more_outputs_than_inputs_takes_a_larger_step():
    widening = 3 * jnp.eye(2, 8).at[1, 1].set(4 / 3)
    expected = np.eye(2, 8) * np.array(SINGULAR_VALUES)[:, None]
    close(direction(widening), 2 * expected)
    close(direction(widening.T), expected.T)


def test_the_second_step_looks_ahead_along_the_momentum():
    # u = (1 − β) ((1 + β) g₂ + β² g₁), which these gradients make a multiple of diag(3, 4).
    first = {"w": jnp.diag(jnp.array([3 / 0.95**2, 0]))}
    second = {"w": jnp.diag(jnp.array([0, 4 / 1.95]))}
    start = {"w": jnp.zeros((2, 2))}
    second_step = steps(start, first, second)["w"] - steps(start, first)["w"]
    close(second_step, np.diag(SINGULAR_VALUES))


def test_each_unshared_agent_has_its_own_matrices_and_its_vectors_go_to_adam():
    config = NetworkConfig(shared=False, layers=(), memory="lru", memory_width=4)
    make = jax.jit(lambda key: Network(config, Spread().spec, {"value": Head((), 1.0)}, key))
    network = make(jax.random.key(0))
    rng = np.random.default_rng(0)
    gradient = jax.tree.map(lambda x: rng.normal(size=x.shape).astype(np.float32), network)
    moved = by_name(steps(network, gradient, rate=0.1))
    gradients = by_name(gradient)

    matrix = "body/memories/0/input_weight"
    close(moved[matrix][1], 0.1 * direction(gradients[matrix][1]), 1e-4)
    for vector in ("body/memories/0/decay/nu", "body/memories/0/skip"):
        close(moved[vector], 0.1 * np.sign(gradients[vector]), 1e-4)
    assert not moved["scalers/0/mean"].any()
