"""Wrappers for an encoder, memory or mixer that the user names as `py:MODULE:FACTORY`.

The user writes a module for one sample. A wrapper checks the module, and maps it over a batch.
"""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.plugins import call_with_options, load_factory
from covey.core.settings import JsonDict
from covey.core.spec import ObservationSpec
from covey.maths.batching import select


class ComplexParts(NamedTuple):
    """A complex array as two real ones, since optimisers, files and exports take real numbers."""

    real: Float[Array, "*shape"]
    imag: Float[Array, "*shape"]


def split_complex(tree: Any) -> Any:
    """Replace each complex array by its `ComplexParts`."""
    return jax.tree.map(lambda x: ComplexParts(x.real, x.imag) if jnp.iscomplexobj(x) else x, tree)


def join_complex(tree: Any) -> Any:
    """Undo `split_complex`."""

    def is_parts(node: Any) -> bool:
        return isinstance(node, ComplexParts)

    def join(node: Any) -> Any:
        return jax.lax.complex(*map(jnp.float32, node)) if is_parts(node) else node

    return jax.tree.map(join, tree, is_leaf=is_parts)


class Custom(eqx.Module):
    """A user's Equinox module, split so that only its floating-point arrays count as weights.

    The constructor calls the factory that `reference` names. It passes `arguments` by position,
    and uses their names and the name of the `setting` only in error messages. It passes `options`,
    the values of `options_setting`, by keyword. They are None if the part has no such setting.
    """

    weights: Any
    rest: Any = eqx.field(static=True)

    def __init__(
        self,
        reference: str,
        setting: str,
        options: JsonDict | None = None,
        options_setting: str = "",
        **arguments: Any,
    ) -> None:
        factory = load_factory(reference, setting)
        signature = inspect.signature(factory)
        bind = signature.bind if options is None else signature.bind_partial
        try:
            bind(*arguments.values())
        except TypeError as error:
            raise InputError(
                f"{setting}: {reference} must take ({', '.join(arguments)})."
            ) from error
        options = options or {}
        for name in arguments:
            if name in options:
                raise InputError(
                    f"{options_setting}.{name}: covey passes this argument itself. Leave it out."
                )
        with_arguments = partial(factory, *arguments.values())
        module = call_with_options(with_arguments, options, options_setting)
        weights, self.rest = eqx.partition(module, eqx.is_inexact_array)
        self.weights = split_complex(weights)

    def check(self, setting: str, contract: str, meets_contract: Callable[[Any], bool]) -> None:
        """Raise an error that states the `contract` unless `meets_contract(module)` is true.

        The test is only traced, so it can look at shapes but not at values.
        """
        passed = False

        def run_test() -> None:
            nonlocal passed
            passed = meets_contract(self.module)

        reason = ""
        try:
            jax.eval_shape(run_test)
        except (AttributeError, IndexError, KeyError, TypeError, ValueError) as error:
            first_line, _, _ = str(error).partition("\n")
            reason = f" It raised {type(error).__name__}: {first_line}"
        has_other_arrays = any(eqx.is_array(leaf) for leaf in jax.tree.leaves(self.rest))
        if not passed or has_other_arrays:
            raise InputError(
                f"{setting}: the factory must return an Equinox module, with only floating-point "
                f"arrays, such that {contract}.{reason}"
            )

    @property
    def module(self) -> Any:
        return eqx.combine(join_complex(self.weights), self.rest)


class CustomEncoder(eqx.Module):
    """A wrapper for a module that is called as `encoder(observation) -> features`."""

    custom: Custom

    def __init__(
        self, reference: str, layout: ObservationSpec, example: Array, key: PRNGKeyArray
    ) -> None:
        setting = "algo.network.encoder"
        self.custom = Custom(reference, setting, layout=layout, key=key)
        self.custom.check(
            setting,
            f"module(observation of shape {example.shape}) gives a vector",
            lambda module: module(example).ndim == 1,
        )

    def __call__(self, x: Float[Array, "row ..."]) -> Float[Array, "row feature"]:
        return jax.vmap(self.custom.module)(x)


class CustomMemory(eqx.Module):
    """A wrapper for a cell with `initial() -> state` and `cell(state, input) -> (state, output)`.

    The wrapper scans the cell over time, and resets its state when an episode begins.
    """

    custom: Custom

    def __init__(
        self, reference: str, inputs: int, width: int, key: PRNGKeyArray, options: JsonDict
    ) -> None:
        def meets_contract(module: Any) -> bool:
            initial_state = module.initial()
            next_state, output = module(initial_state, jnp.zeros(inputs))
            shapes_before = jax.tree.map(jnp.shape, initial_state)
            shapes_after = jax.tree.map(jnp.shape, next_state)
            return output.shape == (width,) and shapes_before == shapes_after

        setting = "algo.network.memory"
        contract = (
            f"module(module.initial(), inputs) gives a state of the same shape and {width} outputs"
        )
        self.custom = Custom(
            reference, setting, options, f"{setting}_options", inputs=inputs, width=width, key=key
        )
        self.custom.check(setting, contract, meets_contract)

    def initial(self) -> Any:
        return self.custom.module.initial()

    def __call__(
        self, state: Any, inputs: Float[Array, "time row input"], first: Bool[Array, "time row"]
    ) -> tuple[Any, Float[Array, "time row output"]]:
        def step(state: Any, step_inputs: tuple[Array, Array]) -> tuple[Any, Array]:
            features, is_first = step_inputs
            initial_state = jax.tree.map(jnp.full_like, state, self.initial())
            state = select(is_first, initial_state, state)
            return jax.vmap(self.custom.module)(state, features)

        return jax.lax.scan(step, state, (inputs, first))


class CustomMixer(eqx.Module):
    """A wrapper for a module that is called as `mixer(utilities, state) -> team value`.

    The utilities are the agents' Q-values for their chosen actions.
    """

    custom: Custom

    def __init__(self, reference: str, utilities: int, state: int, key: PRNGKeyArray) -> None:
        setting = "algo.mixer.factory"
        self.custom = Custom(reference, setting, utilities=utilities, state_size=state, key=key)
        self.custom.check(
            setting,
            "module(utilities, state) gives one number",
            lambda module: module(jnp.zeros(utilities), jnp.zeros(state)).size == 1,
        )

    def __call__(
        self, utilities: Float[Array, "time env utility"], state: Float[Array, "time env state"]
    ) -> Float[Array, "time env 1"]:
        mixed = jax.vmap(jax.vmap(self.custom.module))(utilities, state)
        return mixed.reshape(*utilities.shape[:-1], 1)
