"""The user's own encoder, memory or mixer, written for one sample, made to fit a batch."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.plugins import load_factory
from covey.core.spec import ObservationSpec
from covey.maths.batching import select


class Custom(eqx.Module):
    """Any Equinox module, split so that only its floating-point arrays count as weights."""

    weights: Any
    rest: Any = eqx.field(static=True)

    def __init__(self, reference: str, setting: str, **arguments: Any) -> None:
        factory = load_factory(reference, setting)
        try:
            inspect.signature(factory).bind(*arguments.values())
        except TypeError as error:
            raise InputError(
                f"{setting}: {reference} must take ({', '.join(arguments)})."
            ) from error
        self.weights, self.rest = eqx.partition(factory(*arguments.values()), eqx.is_inexact_array)

    def check(self, setting: str, contract: str, holds: Callable[[Any], bool]) -> "Custom":
        """Try the module on shapes alone, and state the `contract` if it breaks it."""
        verdict, reason = [], ""
        try:
            jax.eval_shape(lambda: verdict.append(holds(self.module)))
        except (AttributeError, TypeError, ValueError) as error:
            reason = f" It raised: {error}"
        if verdict != [True] or any(map(eqx.is_array, jax.tree.leaves(self.rest))):
            raise InputError(
                f"{setting}: the factory must return an Equinox module, with only floating-point "
                f"arrays, such that {contract}.{reason}"
            )
        return self

    @property
    def module(self) -> Any:
        return eqx.combine(self.weights, self.rest)


class CustomEncoder(eqx.Module):
    """Wraps `encoder(observation) -> features`."""

    custom: Custom

    def __init__(
        self, reference: str, layout: ObservationSpec, example: Array, key: PRNGKeyArray
    ) -> None:
        setting = "algo.network.encoder"
        self.custom = Custom(reference, setting, layout=layout, key=key).check(
            setting,
            f"module(observation of shape {example.shape}) gives a vector",
            lambda module: module(example).ndim == 1,
        )

    def __call__(self, x: Float[Array, "row ..."]) -> Float[Array, "row feature"]:
        return jax.vmap(self.custom.module)(x)


class CustomMemory(eqx.Module):
    """Wraps a cell with `initial() -> state` and `cell(state, input) -> (state, output)`."""

    custom: Custom

    def __init__(self, reference: str, inputs: int, width: int, key: PRNGKeyArray) -> None:
        def holds(module: Any) -> bool:
            state, output = module(module.initial(), jnp.zeros(inputs))
            before, after = (jax.tree.map(jnp.shape, s) for s in (module.initial(), state))
            return output.shape == (width,) and before == after

        setting = "algo.network.memory"
        contract = f"module(module.initial(), inputs) gives a like state and {width} outputs"
        custom = Custom(reference, setting, inputs=inputs, width=width, key=key)
        self.custom = custom.check(setting, contract, holds)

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

    def __init__(self, reference: str, utilities: int, state: int, key: PRNGKeyArray) -> None:
        setting = "algo.mixer.factory"
        self.custom = Custom(
            reference, setting, utilities=utilities, state_size=state, key=key
        ).check(
            setting,
            "module(utilities, state) gives one number",
            lambda module: module(jnp.zeros(utilities), jnp.zeros(state)).size == 1,
        )

    def __call__(
        self, utilities: Float[Array, "time env utility"], state: Float[Array, "time env state"]
    ) -> Float[Array, "time env 1"]:
        mixed = jax.vmap(jax.vmap(self.custom.module))(utilities, state)
        return mixed.reshape(*utilities.shape[:-1], 1)
