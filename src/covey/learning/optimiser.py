"""The optimiser, with gradient clipping, and the schedules of its learning rate."""

import inspect
from collections.abc import Callable, Container
from dataclasses import dataclass
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import optax
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, ArrayLike, Float, Int

from covey import kernels
from covey.core.errors import InputError
from covey.core.plugins import call_with_options, load_factory
from covey.learning.config import OptimiserConfig
from covey.learning.muon import scale_by_muon
from covey.maths.arrays import Flat, by_name, with_leaves
from covey.maths.averages import UNSHARDED, Mean, Metrics, Shards, single
from covey.maths.batching import Tree
from covey.networks.lru import Decay
from covey.networks.network import Network
from covey.networks.normaliser import RunningNormaliser

# These are the decay rates of the two moments, as `kernels.adam` has them.
BETA_1 = 0.9
BETA_2 = 0.999
DEFAULT_WEIGHT_DECAY = 0.01

FlatGradient = Float[Array, " size"]


def learning_rate(config: OptimiserConfig, step: ArrayLike, total: ArrayLike) -> Float[Array, ""]:
    """Return the learning rate of gradient step `step`, counted from 0, in a run of `total` steps.

    After `total` steps, the rate stays at its final value.
    """
    step = jnp.float32(step)
    total = jnp.maximum(jnp.float32(total), 1)
    progress = jnp.minimum(step / total, 1)
    final = 0.0 if config.lr_final is None else config.lr_final
    match config.lr_schedule:
        case "constant":
            return jnp.float32(config.lr)
        case "linear":
            return config.lr + (final - config.lr) * progress
        case "exponential":
            final_ratio = 0.01 if config.lr_final is None else final / config.lr
            return config.lr * final_ratio**progress
        case "cosine":
            warmup_steps = config.lr_warmup * total
            decay = jnp.clip((step - warmup_steps) / jnp.maximum(total - warmup_steps, 1), 0, 1)
            rate = final + (config.lr - final) * 0.5 * (1 + jnp.cos(jnp.pi * decay))
            return rate * jnp.minimum((step + 1) / jnp.maximum(warmup_steps, 1), 1)


def rollout_learning_rates(
    config: OptimiserConfig, count: int, rollouts: Int[Array, ""], total_rollouts: Int[Array, ""]
) -> Float[Array, " step"]:
    """Return the rates of a rollout's `count` gradient steps, after `rollouts` earlier rollouts.

    The schedule runs over all the gradient steps of the run.
    """
    step_numbers = rollouts * float(count) + jnp.arange(count)
    steps_in_run = total_rollouts * float(count)
    return jax.vmap(lambda step: learning_rate(config, step, steps_in_run))(step_numbers)


@dataclass(frozen=True)
class Optimiser:
    """Takes gradient steps on any pytree of weights. All the shards of a seed take the same step.

    Adam and its variants work on the weights as one flat vector, which is quick to compile. Muon
    and an Optax optimiser from a factory get a dictionary of the weights by name, so that they can
    treat layers differently. Running statistics among the weights are never changed.

    Attributes:
        agents_apart: Whether agents that do not share weights have their gradients clipped
            separately.
    """

    config: OptimiserConfig
    shards: Shards = UNSHARDED
    agents_apart: bool = True

    def init(self, weights: Tree) -> optax.OptState:
        """Return the optimiser's first state for these weights."""
        if not self.config.uses_adam:
            return self._optax_optimiser(self.config.lr, weights).init(_trainable(weights))
        flat_weights, _ = ravel_pytree(weights)
        return optax.scale_by_adam().init(Flat.of(flat_weights, weights))

    def minimise(
        self,
        loss: Callable[[Tree], tuple[Mean, Metrics]],
        weights: Tree,
        state: optax.OptState,
        rate: Float[Array, ""],
    ) -> tuple[Tree, optax.OptState, Metrics]:
        """Take one gradient step on the mean of `loss(weights)` over all the shards' samples.

        Return the new weights, the new state, and the loss's metrics together with "grad_norm" and
        "learning_rate".
        """

        def loss_sum(weights: Tree) -> tuple[Array, tuple[Array, Metrics]]:
            match loss(weights):
                case Mean() as mean, dict() as metrics if jnp.ndim(mean.total) == 0:
                    return mean.total, (mean.weight, metrics)
            raise InputError("minimise: the loss must give one masked_mean, and a dict of metrics.")

        # The shards add up their gradients and their counts before dividing.
        gradient_tree, (num_samples, metrics) = jax.grad(loss_sum, has_aux=True)(weights)
        gradient = kernels.join(jax.tree.leaves(gradient_tree))
        gradient, num_samples = self.shards.sum((gradient, num_samples))
        gradient /= jnp.maximum(num_samples, 1)

        norm = jnp.sqrt(gradient @ gradient)
        if self.agents_apart and _has_unshared_network(weights):
            gradient = _clip_each_agent(gradient, weights, self.config.max_grad_norm)
        else:
            gradient *= jnp.minimum(1, self.config.max_grad_norm / norm)

        if self.config.uses_adam:
            updated, state = self._adam_step(weights, state, gradient, rate)
        else:
            updated, state = self._optax_step(weights, state, gradient, rate)
        metrics = metrics | {"grad_norm": single(norm), "learning_rate": single(rate)}
        return with_leaves(weights, updated), state, metrics

    def _adam_step(
        self, weights: Any, state: Any, gradient: FlatGradient, rate: Array
    ) -> tuple[dict[str, Array], optax.OptState]:
        """Take a step of Adam (Kingma and Ba 2015), RAdam or AdamW (Loshchilov and Hutter 2019).

        Return the trainable weights by name, and the new state.
        """
        config = self.config
        count = optax.safe_increment(state.count)
        direction, mu, nu = kernels.adam(
            gradient, state.mu.vector, state.nu.vector, self._adam_factors(count)
        )
        if config.optimiser == "adamw":
            decay = DEFAULT_WEIGHT_DECAY if config.weight_decay is None else config.weight_decay
            weights = jax.tree.map(
                lambda weight, decays: weight * (1 - rate * decay * decays),
                weights,
                _decay_mask(weights),
            )
        _, unravel = ravel_pytree(weights)
        weights = jax.tree.map(lambda old, step: old - rate * step, weights, unravel(direction))
        shapes = state.mu.shapes
        state = optax.ScaleByAdamState(count, Flat(mu, shapes), Flat(nu, shapes))
        return _trainable(weights), state

    def _adam_factors(self, count: Any) -> Float[Array, " 3"]:
        """Return a, b and ε of the direction a μ / (√(b ν) + ε), for Adam's moments μ and ν."""
        mu_correction = 1 - BETA_1**count
        nu_correction = 1 - BETA_2**count
        adam = jnp.array([1 / mu_correction, 1 / nu_correction, self.config.adam_eps])
        if self.config.optimiser != "radam":
            return adam
        # RAdam (Liu et al. 2020) uses plain momentum until ν averages over enough steps, ρ.
        rho_max = 2 / (1 - BETA_2) - 1
        rho = rho_max - 2 * count * BETA_2**count / nu_correction
        rectifier = jnp.sqrt(
            (rho - 4) * (rho - 2) * rho_max / ((rho_max - 4) * (rho_max - 2) * rho)
        )
        rectified = adam * jnp.array([rectifier, 1, 1])
        momentum = jnp.array([1 / mu_correction, 0, 1])
        return jnp.where(rho >= 5, rectified, momentum)

    def _optax_step(
        self, weights: Any, state: optax.OptState, gradient: FlatGradient, rate: Array
    ) -> tuple[Any, optax.OptState]:
        """Take a step of Muon or of a factory. Return the trainable weights and the new state."""
        _, unravel = ravel_pytree(weights)
        parameters = _trainable(weights)
        gradients = _trainable(unravel(gradient))
        try:
            optimiser = self._optax_optimiser(rate, weights)
            updates, state = optimiser.update(gradients, state, parameters)
        except TypeError as error:  # A line search raises this, because it needs the loss function.
            raise InputError(
                f"algo.optimiser: {self.config.optimiser} cannot step: {error}"
            ) from error
        return optax.apply_updates(parameters, updates), state

    def _optax_optimiser(self, rate: ArrayLike, weights: Any) -> optax.GradientTransformation:
        if self.config.uses_optimiser_factory:
            return self._from_factory(rate, weights)
        muon = scale_by_muon(_trainable(_matrix_mask(weights)), self.config.adam_eps)
        return optax.chain(muon, optax.scale_by_learning_rate(rate))

    def _from_factory(self, rate: ArrayLike, weights: Any) -> optax.GradientTransformation:
        """Call the factory that `algo.optimiser` names, for these weights and learning rate."""
        config = self.config
        factory = load_factory(config.optimiser, "algo.optimiser")
        arguments = {"learning_rate": rate}
        if config.weight_decay is not None:
            arguments["weight_decay"] = config.weight_decay
        parameters = inspect.signature(factory).parameters
        for name in arguments:
            if name not in parameters:
                raise InputError(
                    f"algo.optimiser: {config.optimiser} must take an argument `{name}`."
                )
            if name in config.optimiser_options:
                raise InputError(
                    f"algo.optimiser_options.{name}: covey passes this argument itself, so use "
                    "algo.lr and algo.weight_decay."
                )
        options = _mask_option(parameters, weights) | config.optimiser_options | arguments
        optimiser = call_with_options(factory, options, "algo.optimiser_options")
        if not isinstance(optimiser, optax.GradientTransformation):
            raise InputError(f"algo.optimiser: {config.optimiser} must return an Optax optimiser.")
        return optimiser


def _decay_mask(weights: Tree) -> Tree:
    """Return whether weight decay applies to each leaf.

    An LRU's ν and θ are exempt. They are logarithms, and at 0 its memory would last a single step.
    """

    def is_exempt(node: Any) -> bool:
        return isinstance(node, Decay)

    def mask(node: Any) -> Any:
        return jax.tree.map(lambda _: not is_exempt(node), node)

    return jax.tree.map(mask, weights, is_leaf=is_exempt)


def _matrix_mask(weights: Tree) -> Tree:
    """Return whether each leaf is a matrix, not counting the agent axis of unshared weights."""

    def mask(node: Any) -> Any:
        axes = 3 if _is_unshared_network(node) else 2
        return jax.tree.map(lambda leaf: leaf.ndim == axes and leaf.size > 0, node)

    return jax.tree.map(mask, weights, is_leaf=_is_unshared_network)


def _mask_option(parameters: Container[str], weights: Any) -> dict[str, Any]:
    """Return the argument that exempts weights from an Optax factory's decay, if one is needed."""
    mask = _trainable(_decay_mask(weights))
    if all(mask.values()):
        return {}
    if "weight_decay_mask" in parameters:
        return {"weight_decay_mask": mask}
    if "weight_decay" in parameters and "mask" in parameters:  # This is its name in `adamw`.
        return {"mask": mask}
    return {}


def _is_unshared_network(node: Any) -> bool:
    return isinstance(node, Network) and not node.config.shared


def _has_unshared_network(weights: Any) -> bool:
    nodes = jax.tree.leaves(weights, is_leaf=_is_unshared_network)
    return any(_is_unshared_network(node) for node in nodes)


def _clip_each_agent(gradient: FlatGradient, weights: Any, max_norm: float) -> FlatGradient:
    """Clip each agent's gradient separately. Any common weights are clipped as one more group."""

    def clip(tree: Any) -> Any:
        scale = jnp.minimum(1, max_norm / optax.tree.norm(tree))
        return jax.tree.map(lambda x: x * scale, tree)

    _, unravel = ravel_pytree(weights)
    by_agent, common = eqx.partition(
        unravel(gradient), _is_unshared_network, is_leaf=_is_unshared_network
    )
    clipped = eqx.combine(jax.vmap(clip)(by_agent), clip(common), is_leaf=_is_unshared_network)
    flat_clipped, _ = ravel_pytree(clipped)
    return flat_clipped


def _trainable(weights: Any) -> dict[str, Any]:
    """Return the weights by name, without the running statistics that are stored among them."""

    def is_statistics(node: Any) -> bool:
        return isinstance(node, RunningNormaliser)

    return by_name(
        jax.tree.map(lambda x: None if is_statistics(x) else x, weights, is_leaf=is_statistics)
    )
