"""The user's own encoder, memory or mixer, written for one sample, made to fit a batch."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.core.batching import select
from covey.core.errors import InputError
from covey.core.plugins import load_factory


class Custom(eqx.Module):
    """Any Equinox module, split so that only its floating-point arrays count as weights."""

    weights: Any
    rest: Any = eqx.field(static=True)

    def __init__(self, reference: str, setting: str, *arguments: Any) -> None:
        module = load_factory(reference, setting)(*arguments)
        self.weights, rest = eqx.partition(module, eqx.is_inexact_array)
        if not callable(module) or any(map(eqx.is_array, jax.tree.leaves(rest))):
            raise InputError(
                f"{setting}: {reference} must return a callable Equinox module "
                "whose arrays are all floating-point weights."
            )
        self.rest = rest

    @property
    def module(self) -> Any:
        return eqx.combine(self.weights, self.rest)


class CustomEncoder(eqx.Module):
    """Wraps `encoder(observation) -> features`."""

    custom: Custom

    def __call__(self, x: Float[Array, "row ..."]) -> Float[Array, "row feature"]:
        return jax.vmap(self.custom.module)(x).reshape(len(x), -1)


class CustomMemory(eqx.Module):
    """Wraps a cell with `initial() -> state` and `cell(state, input) -> (state, output)`."""

    custom: Custom

    def initial(self) -> Any:
        return self.custom.module.initial()

    def __call__(
        self, state: Any, inputs: Float[Array, "time row input"], first: Bool[Array, "time row"]
    ) -> tuple[Any, Float[Array, "time row output"]]:
        def step(state: Any, now: tuple[Array, Array]) -> tuple[Any, Array]:
            x, restart = now
            fresh = jax.tree.map(lambda a, b: jnp.full_like(b, a), self.initial(), state)
            return jax.vmap(self.custom.module)(select(restart, fresh, state), x)

        return jax.lax.scan(step, state, (inputs, first))


class CustomMixer(eqx.Module):
    """Wraps `mixer(utilities, state) -> team value`."""

    custom: Custom

    def __call__(
        self, utilities: Float[Array, "time env utility"], state: Float[Array, "time env state"]
    ) -> Float[Array, "time env 1"]:
        mixed = jax.vmap(jax.vmap(self.custom.module))(utilities, state)
        return mixed.reshape(*utilities.shape[:-1], 1)
