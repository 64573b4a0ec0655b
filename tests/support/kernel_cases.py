"""Arguments for the kernels, and comparisons of their results."""

import jax
import jax.numpy as jnp
import numpy as np


def arguments(name, time=3, rows=5, size=7, width=11, seed=0):
    """Return random arguments for the kernel called `name`."""
    rng = np.random.default_rng(seed)

    def normal(*shape):
        return rng.standard_normal(shape, np.float32)

    def weight(depth, columns):
        return normal(depth, columns) / np.float32(np.sqrt(depth))

    inputs, hidden = normal(time, rows, size), normal(rows, width)
    first = rng.random((time, rows)) < 0.25
    if name.startswith("dense"):
        return [inputs, weight(size, width), normal(width)]
    if name == "add_norm":
        return [normal(time, rows, width), 3 + normal(time, rows, width), *normal(2, width)]
    if name == "attention":  # Here `rows` counts the tokens, and `width` the heads.
        present = ~first | (np.arange(rows) == 0)
        depth = 1 + size % 5
        return [normal(time, 4, depth, width), normal(time, rows, 2, depth, width), present]
    if name == "mingru":
        return [hidden, normal(time, rows, 2 * width), first]
    if name == "lru":
        decay = np.tanh(normal(2 * width)) * np.float32(0.7)  # The size of each factor is below 1.
        return [normal(rows, 2 * width), normal(time, rows, 2 * width), first, decay]
    wide = (3 if name == "gru" else 4) * width
    state = [hidden] if name == "gru" else [hidden, normal(rows, width)]
    return [*state, inputs, first, weight(size, wide), weight(width, wide), normal(4 * width)]


def with_gradients(function, wanted=None):
    """Wrap `function` so that it also returns the gradients of a fixed loss.

    The wrapper returns `(values, (gradients, values under differentiation))`. `wanted` lists the
    indices of the arguments to differentiate, which by default are all the floating-point ones.
    """

    def run(*args):
        def loss(varied):
            values = function(*(varied.get(i, x) for i, x in enumerate(args)))
            terms = [
                y.ravel() @ jnp.cos(jnp.arange(y.size, dtype=y.dtype))
                for y in jax.tree.leaves(values)
            ]
            return sum(terms), values

        floats = [i for i, x in enumerate(args) if x.dtype != bool]
        return function(*args), jax.grad(loss, has_aux=True)({i: args[i] for i in wanted or floats})

    return run


def assert_close(actual, expected):
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=2e-5 * max(1, np.abs(y).max(initial=0)))
