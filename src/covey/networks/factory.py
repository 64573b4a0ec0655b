"""A whole network that the user names as `algo.network.factory=py:MODULE:FACTORY`.

`factory(spec, inputs, key, **options)` returns a module for one agent in one environment:

    module.initial()                        -> state
    module(state, inputs)                   -> state, outputs
    module.sequence(state, inputs, first)   -> state, outputs     (optional; time is the first axis)

If `module.sees_team` is true, the arrays of these two calls have an agent axis too. The outputs are
a vector of features for covey's heads, or a dictionary of named outputs. `FactoryTorso` checks the
module, maps it over a batch, and resets its state.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.spec import EnvSpec
from covey.core.step import Observation
from covey.maths.batching import as_arrays, select, take
from covey.networks.config import NetworkConfig
from covey.networks.custom import Custom, join_complex, split_complex
from covey.networks.torsos import Head, Inputs, make_head

SETTING = "algo.network.factory"


class NetworkInputs(NamedTuple):
    """What a network of your own is given. `*batch` is any time axis, and then any agent axis.

    Attributes:
        observation: The observation as floats, standardised if `algo.network.standardise` is set.
        extra: The agent's one-hot index, previous action and previous reward, as far as the
            settings ask for them. It may be empty.
        flat: The flattened parts of the observation, followed by `extra`.
        hears: For a network that sees the team, whether each agent can hear each agent. Nobody
            hears a dead agent, and a living agent hears itself. It is None for other networks.
    """

    observation: Observation
    extra: Float[Array, "*batch extra"]
    flat: Float[Array, "*batch input"]
    hears: Bool[Array, "*batch sender"] | None = None


class FactoryTorso(eqx.Module):
    """The user's module, and a head for each output that the module does not give itself.

    Outside the module, its state has `ComplexParts` for complex arrays and float32 for other
    floats. If the module sees the team, a "row" is the two axes [env, agent].
    """

    custom: Custom
    heads: dict[str, Callable[[Array], Array]]
    sees_team: bool = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)

    def __init__(
        self,
        config: NetworkConfig,
        spec: EnvSpec,
        heads: Mapping[str, Head],
        example: Inputs,
        key: PRNGKeyArray,
    ) -> None:
        assert config.factory is not None
        module_key, *head_keys = jax.random.split(key, len(heads) + 1)
        self.spec = spec
        team_inputs = _network_inputs(spec, take(example, 0), hears=None)
        arguments = {"spec": spec, "inputs": take(team_inputs, 0), "key": module_key}
        self.custom = Custom(
            config.factory, SETTING, config.options, "algo.network.options", **arguments
        )
        self.sees_team = bool(getattr(self.custom.module, "sees_team", False))
        if self.sees_team:
            _check_team(config, spec)
            inputs = team_inputs._replace(hears=jnp.ones((spec.agents, spec.agents), bool))
        else:
            inputs = take(team_inputs, 0)

        sizes = _output_sizes(self.custom, inputs)
        self.heads = {}
        for name, head_key in zip(sorted(heads), head_keys, strict=True):
            size = math.prod(heads[name].shape)
            if name not in sizes and "features" in sizes:
                self.heads[name] = make_head(
                    config, sizes["features"], heads[name], iter([head_key])
                )
            elif sizes.get(name) != size:
                raise InputError(
                    f"{SETTING}: the algorithm needs an output '{name}' of size {size}, but the "
                    f"module gives {sizes}. Give it that size, or give 'features' in its place."
                )

    def initial(self) -> Any:
        """Return one agent's state at the start of an episode."""
        return _stored(self.custom.module.initial())

    def __call__(
        self, state: Any, inputs: Inputs, hears: Bool[Array, "time env agent sender"] | None = None
    ) -> tuple[Any, dict[str, Float[Array, "time row output"]]]:
        """Return the state after the last step, and the outputs of every step."""
        module = self.custom.module
        initial = as_arrays(module.initial())
        state = jax.tree.map(lambda x, like: x.astype(like.dtype), join_complex(state), initial)
        first = inputs.first[:, :, 0] if self.sees_team else inputs.first
        sequences = _network_inputs(self.spec, inputs, hears)

        def step(state: Any, current: tuple[NetworkInputs, Array]) -> tuple[Any, Any]:
            step_inputs, is_first = current
            state = select(is_first, jax.tree.map(jnp.full_like, state, initial), state)
            return jax.vmap(module)(state, step_inputs)

        if len(first) > 1 and hasattr(module, "sequence"):
            run_rows = jax.vmap(module.sequence, in_axes=(0, 1, 1), out_axes=(0, 1))
            state, outputs = run_rows(state, sequences, first)
        else:
            state, outputs = jax.lax.scan(step, state, (sequences, first))

        outputs = {
            name: jnp.float32(output).reshape(*inputs.first.shape, -1)
            for name, output in _named(outputs).items()
        }
        features = outputs.pop("features", None)
        return _stored(state), outputs | {name: head(features) for name, head in self.heads.items()}


def _network_inputs(spec: EnvSpec, inputs: Inputs, hears: Array | None) -> NetworkInputs:
    observation = jax.tree.unflatten(jax.tree.structure(spec.observation), inputs.parts)
    vectors = [part.reshape(*inputs.first.shape, -1) for part in inputs.parts]
    flat = jnp.concatenate([*vectors, inputs.extra_inputs], axis=-1)
    return NetworkInputs(observation, inputs.extra_inputs, flat, hears)


def _named(outputs: Any) -> dict[str, Any]:
    return outputs if isinstance(outputs, dict) else {"features": outputs}


def _stored(state: Any) -> Any:
    """Return a state in the dtypes that rollouts, replay buffers and files hold."""
    real = split_complex(as_arrays(state))
    return jax.tree.map(lambda x: jnp.float32(x) if eqx.is_inexact_array(x) else x, real)


def _check_team(config: NetworkConfig, spec: EnvSpec) -> None:
    if not config.shared:
        raise InputError(
            f"algo.network.shared: {config.factory} sees the whole team, so there is only one set "
            "of weights. Set this to true."
        )
    if spec.opposed:
        raise InputError(
            f"{SETTING}: {config.factory} sees all its agents at once, and here they are "
            "opponents. Give it only to a group that is one team, with groups.NAME.algo."
        )


def _output_sizes(custom: Custom, inputs: NetworkInputs) -> dict[str, int]:
    """Check the module's shapes and dtypes, and return the size of each output for one agent."""
    agent_axis = inputs.flat.shape[:-1]
    sizes = {}

    def types(tree: Any) -> Any:
        leaves, structure = jax.tree.flatten(as_arrays(tree))
        return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]

    def repeated(tree: Any, axes: tuple[int, ...]) -> Any:
        return jax.tree.map(lambda x: jnp.broadcast_to(x, axes + x.shape), as_arrays(tree))

    def holds_numbers(module: Any) -> bool:
        leaves = jax.tree.leaves(as_arrays(module.initial()))
        return not any(jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key) for leaf in leaves)

    def steps(module: Any) -> bool:
        state = repeated(module.initial(), agent_axis)
        next_state, outputs = module(state, inputs)
        for name, output in _named(outputs).items():
            if jnp.iscomplexobj(output) or output.shape[: len(agent_axis)] != agent_axis:
                return False
            sizes[name] = math.prod(output.shape[len(agent_axis) :])
        return types(next_state) == types(state)

    def runs_sequences(module: Any) -> bool:
        state = repeated(module.initial(), agent_axis)
        _, step_outputs = module(state, inputs)
        last_state, outputs = module.sequence(state, repeated(inputs, (3,)), jnp.ones(3, bool))
        return types((last_state, outputs)) == types((state, repeated(step_outputs, (3,))))

    custom.check(SETTING, "module.initial() gives arrays of numbers", holds_numbers)
    contract = "module(state, inputs) gives a state of the same shapes and dtypes, and real outputs"
    if agent_axis:
        contract += ", all with the agent axis first"
    custom.check(SETTING, contract, steps)
    if hasattr(custom.module, "sequence"):
        contract = (
            "module.sequence(state, inputs, first) gives the last state and all steps' outputs"
        )
        custom.check(SETTING, contract, runs_sequences)
    return sizes
