"""The optimiser, with global-norm clipping, and the schedules of its learning rate."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float

from covey import kernels
from covey.core.errors import InputError
from covey.core.plugins import call_with_options, load_factory
from covey.learning.config import OptimiserConfig
from covey.maths.arrays import Flat, by_name, with_leaves
from covey.maths.averages import WHOLE, Mean, Metrics, Shards, single
from covey.maths.batching import Tree
from covey.networks.network import Network
from covey.networks.normaliser import RunningNormaliser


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
    """Gradient steps on any tree of weights, alike in every shard. Input statistics never move.

    Adam works on one flat vector, which leaves little to compile. A factory's transformation gets
    a dictionary of the weights by name, and so can treat layers differently. With `agents_apart`,
    agents that have weights of their own have their gradients clipped one by one.
    """

    config: OptimiserConfig
    shards: Shards = WHOLE
    agents_apart: bool = True

    def init(self, weights: Tree) -> optax.OptState:
        if self.config.optimiser.startswith("py:"):
            return self._from_factory(self.config.lr).init(_trained(weights))
        return optax.scale_by_adam().init(Flat.of(ravel_pytree(weights)[0], weights))

    def minimise(
        self,
        loss: Callable[[Tree], tuple[Mean, Metrics]],
        weights: Tree,
        state: optax.OptState,
        rate: Float[Array, ""],
    ) -> tuple[Tree, optax.OptState, Metrics]:
        """One step down the mean of `loss(weights)` over all shards' samples, with its metrics."""

        def total(weights: Tree) -> tuple[Array, tuple[Array, Metrics]]:
            match loss(weights):
                case Mean() as mean, dict() as metrics if not jnp.ndim(mean.total):
                    return mean.total, (mean.weight, metrics)
            raise InputError("minimise: the loss must give one masked_mean, and a dict of metrics.")

        gradients, (samples, metrics) = jax.grad(total, has_aux=True)(weights)
        gradient, samples = self.shards.sum((ravel_pytree(gradients)[0], samples))
        gradient /= jnp.maximum(samples, 1)
        norm = jnp.sqrt(gradient @ gradient)
        if self.agents_apart and any(map(_unshared, jax.tree.leaves(weights, _unshared))):
            apart = _clip_each_agent(ravel_pytree(weights)[1](gradient), self.config.max_grad_norm)
            gradient = ravel_pytree(apart)[0]
        else:
            gradient *= jnp.minimum(1, self.config.max_grad_norm / norm)
        moved, state = self._descend(weights, state, gradient, rate)
        metrics = metrics | {"grad_norm": single(norm), "learning_rate": single(rate)}
        return with_leaves(weights, moved), state, metrics

    def _descend(
        self, weights: Any, state: optax.OptState, gradient: Float[Array, " size"], rate: Array
    ) -> tuple[Any, optax.OptState]:
        config, (flat, unravel) = self.config, ravel_pytree(weights)
        if config.optimiser.startswith("py:"):
            old, slopes = _trained(weights), _trained(unravel(gradient))
            try:
                updates, state = self._from_factory(rate).update(slopes, state, old)
            except TypeError as error:  # As from a line search, which wants the loss function.
                raise InputError(
                    f"algo.optimiser: {config.optimiser} cannot step: {error}"
                ) from error
            return optax.apply_updates(old, updates), state
        direction, state = self._adam(gradient, state)
        if config.optimiser == "adamw":  # Loshchilov and Hutter (2019).
            flat *= 1 - rate * (0.01 if config.weight_decay is None else config.weight_decay)
        return _trained(unravel(flat - rate * direction)), state

    def _adam(
        self, gradient: Float[Array, " size"], state: Any
    ) -> tuple[Float[Array, " size"], optax.OptState]:
        """The direction of Adam (Kingma and Ba 2015), or of RAdam (Liu et al. 2020)."""
        count = optax.safe_increment(state.count)
        first, second = 1 - 0.9**count, 1 - 0.999**count
        factors = jnp.array([1 / first, 1 / second, self.config.adam_eps])
        if self.config.optimiser == "radam":  # Plain momentum, until the variance can be trusted.
            most = 2 / (1 - 0.999) - 1
            length = most - 2 * count * 0.999**count / second
            trust = jnp.sqrt(
                (length - 4) * (length - 2) * most / ((most - 4) * (most - 2) * length)
            )
            factors = jnp.where(
                length >= 5, factors * jnp.array([trust, 1, 1]), jnp.array([1 / first, 0, 1])
            )
        direction, *moments = kernels.adam(gradient, state.mu.vector, state.nu.vector, factors)
        return direction, optax.ScaleByAdamState(
            count, *(Flat(x, state.mu.shapes) for x in moments)
        )

    def _from_factory(self, rate: ArrayLike) -> optax.GradientTransformation:
        config = self.config
        factory, given = load_factory(config.optimiser, "algo.optimiser"), {"learning_rate": rate}
        given |= {} if config.weight_decay is None else {"weight_decay": config.weight_decay}
        for name in given.keys() - inspect.signature(factory).parameters.keys():
            raise InputError(f"algo.optimiser: {config.optimiser} must take an argument `{name}`.")
        for name in given.keys() & config.optimiser_options.keys():
            raise InputError(f"algo.optimiser_options.{name}: use algo.lr and algo.weight_decay.")
        made = call_with_options(
            factory, config.optimiser_options | given, "algo.optimiser_options"
        )
        if not isinstance(made, optax.GradientTransformation):
            raise InputError(f"algo.optimiser: {config.optimiser} must return an Optax optimiser.")
        return made


def _unshared(node: Any) -> bool:
    return isinstance(node, Network) and not node.config.shared


def _clip_each_agent(gradient: Tree, limit: float) -> Tree:
    """The weights that are no one agent's count as one more."""
    own, common = eqx.partition(gradient, _unshared, is_leaf=_unshared)

    def clip(tree: Any) -> Any:
        scale = jnp.minimum(1, limit / optax.tree.norm(tree))
        return jax.tree.map(lambda x: x * scale, tree)

    return eqx.combine(jax.vmap(clip)(own), clip(common), is_leaf=_unshared)


def _trained(weights: Any) -> dict[str, Array]:
    """The weights by name, without the statistics that live among them."""

    def statistics(node: Any) -> bool:
        return isinstance(node, RunningNormaliser)

    return by_name(
        jax.tree.map(lambda x: None if statistics(x) else x, weights, is_leaf=statistics)
    )
