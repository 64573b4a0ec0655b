"""Muon (Jordan et al. 2024), which moves each matrix along its orthogonalised momentum.

The coefficients of the orthogonalisation and the scale of a step are those of PufferLib 5. Weights
that do not have two axes, such as biases and an LRU's ν and θ, are left to Adam.
"""

import math

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float

MOMENTUM = 0.95
_NEWTON_SCHULZ_COEFFICIENTS = (
    (4.0848, -6.8946, 2.9270),
    (3.9505, -6.3029, 2.6377),
    (3.7418, -5.5913, 2.3037),
    (2.8769, -3.1427, 1.2046),
    (2.8366, -3.0525, 1.2012),
)

Matrices = Float[Array, "*agent input output"]


def scale_by_muon(is_matrix: dict[str, bool], adam_eps: float) -> optax.GradientTransformation:
    """Return what turns a dictionary of gradients into the direction of a step.

    Args:
        is_matrix: Whether each weight is a matrix, or a stack of them.
    """
    nesterov = optax.chain(optax.scale(1 - MOMENTUM), optax.trace(MOMENTUM, nesterov=True))
    transformations = {
        "muon": optax.chain(nesterov, optax.stateless_with_tree_map(lambda u, _: direction(u))),
        "adam": optax.scale_by_adam(eps=adam_eps),
    }
    labels = {name: "muon" if matrix else "adam" for name, matrix in is_matrix.items()}
    return optax.partition(transformations, labels)


def direction(momentum: Matrices) -> Matrices:
    """Return the orthogonalised momentum, scaled up if a layer has more outputs than inputs."""
    inputs, outputs = momentum.shape[-2:]
    if inputs > outputs:  # The transpose makes X Xᵀ the smaller of the two possible squares.
        return orthogonalise(momentum.mT).mT
    return math.sqrt(outputs / inputs) * orthogonalise(momentum)


def orthogonalise(matrix: Matrices) -> Matrices:
    """Bring a matrix's singular values near 1 by Newton–Schulz iteration. Zero stays zero."""

    def step(x: Matrices, coefficients: Float[Array, " 3"]) -> tuple[Matrices, None]:
        a, b, c = coefficients
        gram = x @ x.mT
        return a * x + (b * gram + c * gram @ gram) @ x, None

    norm = jnp.sqrt((matrix**2).sum((-2, -1), keepdims=True))
    scaled = matrix / jnp.maximum(norm, 1e-7)
    result, _ = jax.lax.scan(step, scaled, jnp.array(_NEWTON_SCHULZ_COEFFICIENTS))
    return result
