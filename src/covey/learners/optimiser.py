"""Adam with global-norm clipping, and the schedules of its learning rate."""

from dataclasses import dataclass
from typing import Annotated, Literal, Self

import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float
from pydantic import model_validator

from covey.core.averages import Means, Shards, single
from covey.core.batching import Tree
from covey.core.errors import InputError
from covey.core.settings import Fraction, NonNegative, Positive, Settings, Word


class OptimiserConfig(Settings):
    optimiser: Annotated[Literal["adam", "radam"], Word] = "adam"
    """adam or radam."""
    lr: Positive = 1e-3
    """The learning rate, at its highest."""
    lr_schedule: Annotated[Literal["constant", "linear", "exponential", "cosine"], Word] = "linear"
    """constant, linear, exponential or cosine, over the run's gradient steps."""
    lr_final: NonNegative | None = None
    """The rate that the schedule ends at. By default 0, or lr / 100 if exponential."""
    lr_warmup: Fraction = 0.05
    """Cosine only: the share of the gradient steps over which the rate first rises to lr."""
    adam_eps: Positive = 1e-8
    """The term added to Adam's denominator."""
    max_grad_norm: Positive = 10.0
    """A gradient with a larger global norm is scaled down to this."""

    @model_validator(mode="after")
    def _decay_can_get_there(self) -> Self:
        if self.lr_schedule == "exponential" and self.lr_final == 0:
            raise InputError("algo.lr_final: an exponential schedule never reaches 0. Raise it.")
        return self


def learning_rate(config: OptimiserConfig, step: ArrayLike, total: ArrayLike) -> Float[Array, ""]:
    """The rate for gradient step `step`, counting from 0, of `total`. Past the end it stays."""
    step, total = jnp.float32(step), jnp.maximum(jnp.float32(total), 1)
    progress = jnp.minimum(step / total, 1)
    final = 0.0 if config.lr_final is None else config.lr_final
    match config.lr_schedule:
        case "constant":
            return jnp.float32(config.lr)
        case "linear":
            return config.lr + (final - config.lr) * progress
        case "exponential":
            return config.lr * (0.01 if config.lr_final is None else final / config.lr) ** progress
        case "cosine":
            rising = config.lr_warmup * total
            fallen = jnp.clip((step - rising) / jnp.maximum(total - rising, 1), 0, 1)
            rate = final + (config.lr - final) * 0.5 * (1 + jnp.cos(jnp.pi * fallen))
            return rate * jnp.minimum((step + 1) / jnp.maximum(rising, 1), 1)


@dataclass(frozen=True)
class Optimiser:
    """Works on all weights as one flat vector: one exchange among shards, and little to compile."""

    config: OptimiserConfig
    shards: Shards

    def init(self, weights: Tree) -> optax.OptState:
        return self._scaling().init(ravel_pytree(weights)[0])

    def step(
        self,
        weights: Tree,
        state: optax.OptState,
        gradient_sum: Tree,
        samples: Float[Array, ""],
        rate: Float[Array, ""],
    ) -> tuple[Tree, optax.OptState, Means]:
        """Descend along the mean gradient, given this shard's sum of it over `samples` samples."""
        gradient, samples = self.shards.sum((ravel_pytree(gradient_sum)[0], samples))
        gradient /= jnp.maximum(samples, 1)
        norm = jnp.sqrt(gradient @ gradient)
        gradient *= jnp.minimum(1, self.config.max_grad_norm / norm)
        direction, state = self._scaling().update(gradient, state)
        flat, unravel = ravel_pytree(weights)
        figures = {"grad_norm": single(norm), "learning_rate": single(rate)}
        return unravel(flat - rate * direction), state, figures

    def _scaling(self) -> optax.GradientTransformation:
        kind = optax.scale_by_radam if self.config.optimiser == "radam" else optax.scale_by_adam
        return kind(eps=self.config.adam_eps)
