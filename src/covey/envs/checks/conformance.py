"""Checks that an environment follows the protocol. Each violation raises an `InputError`."""

from collections.abc import Callable, Iterator, Mapping
from numbers import Integral
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PRNGKeyArray, Shaped

from covey.core.errors import InputError
from covey.core.groups import check_name
from covey.core.rollout import blank_timestep, first_timestep
from covey.core.spec import (
    Actions,
    Continuous,
    Discrete,
    Entities,
    EnvSpec,
    Grid,
    ObservationSpec,
    Vector,
)
from covey.core.step import Step
from covey.envs.checks.survey import rewards_differ
from covey.envs.parts import RESERVED_METRICS
from covey.envs.protocol import Env
from covey.envs.task import shared_reward
from covey.maths.batching import select
from covey.maths.choice import clip_to_bounds, uniform_action

_ERROR_PREFIX = "The environment breaks covey's protocol:"
_PARALLEL_ENVS = 7


def check_shapes(env: Env) -> None:
    """Check the spec, and the shapes and dtypes of all that `env` returns, without compiling.

    Anything that a cast can fix is allowed: integer rewards, masks of 0 and 1, and Python scalars.
    """
    for name in ("spec", "reset", "step"):
        _require(hasattr(env, name), f"it has no `{name}`. It needs `spec`, `reset` and `step`.")
    spec = env.spec
    _check_spec(spec)
    key = jax.ShapeDtypeStruct((), jax.eval_shape(jax.random.key, 0).dtype)
    actions = jax.ShapeDtypeStruct((spec.agents, *spec.actions.shape), spec.actions.dtype)

    state, first = _trace("reset", env.reset, key)
    _check_step("reset", first, spec)
    calls: dict[str, tuple[Any, ...]] = {"step": (key, state, actions)}
    if hasattr(env, "restart"):
        calls["restart"] = (key, state)
    for method, arguments in calls.items():
        next_state, next_step = _trace(method, getattr(env, method), *arguments)
        _check_step(method, next_step, spec)
        _check_same_structure(method, state, next_state)
        if first.metrics and next_step.metrics:
            _require(
                set(first.metrics) == set(next_step.metrics),
                f"the metrics are {sorted(first.metrics)} after reset and "
                f"{sorted(next_step.metrics)} after {method}. Give the same names each time.",
            )


def check_env(env: Env, *, steps: int = 100, seed: int = 0) -> None:
    """Play `steps` random legal steps in several compiled environments, and check the results."""
    played, alive = check_protocol(env, steps=steps, seed=seed)
    if env.spec.team_reward == "shared":
        reward = jnp.float32(played.reward).reshape(*alive.shape[:-1], -1)
        team_reward = shared_reward(reward) if played.alive is not None else reward[..., 0]
        _require(
            not rewards_differ(reward, alive, team_reward).any(),
            "spec.team_reward is 'shared', but the agents' rewards differ. Declare 'sum' if the "
            "team's reward is their sum.",
        )


def check_protocol(
    env: Env, *, steps: int, seed: int = 0
) -> tuple[Step, Bool[Array, "env time agent"]]:
    """Check everything that no setting can override, which excludes the declared team reward.

    Return the steps that were played, and which agents were alive before each step.
    """
    check_shapes(env)
    keys = jax.random.split(jax.random.key(seed), _PARALLEL_ENVS)

    def program() -> jax.stages.Lowered:
        return jax.jit(jax.vmap(lambda key: _play(env, key, steps))).lower(keys)

    lowered = program()
    _require(
        lowered.as_text() == program().as_text(),
        "two identical calls computed different things. Take all randomness from `key`, and keep "
        "all that changes in the state, not in the object.",
    )
    play = lowered.compile()
    first_run = jax.device_get(play(keys))
    resets, (outcomes, alive) = first_run
    _check_values("reset", resets, env.spec)
    _check_values("step", outcomes, env.spec)
    second_run = jax.device_get(play(keys))
    _require(
        jax.tree.all(jax.tree.map(np.array_equal, first_run, second_run)),
        "two runs with the same keys differ. Take all randomness from `key`.",
    )
    return outcomes, alive


def random_actions(
    key: PRNGKeyArray, spec: EnvSpec, legal: Bool[Array, "agent *k choice"] | None = None
) -> Shaped[Array, "agent ..."]:
    """Return one uniformly drawn legal action for each agent."""
    noise = jax.random.uniform(key, (spec.agents, *spec.actions.shape))
    actions = uniform_action(spec.actions, _legal_actions(spec, legal), noise)
    return clip_to_bounds(actions, spec.actions)


def _legal_actions(spec: EnvSpec, legal: Any) -> Any:
    """Return a mask of the actions that exist in the spec and that `legal`, if given, allows."""
    possible = blank_timestep(spec).legal
    return possible if legal is None else legal.astype(bool) & possible


def _require(condition: Any, problem: str) -> None:
    if not condition:
        raise InputError(f"{_ERROR_PREFIX} {problem}")


def _check_spec(spec: EnvSpec) -> None:
    _require(isinstance(spec, EnvSpec), f"`spec` must be an EnvSpec, not {type(spec).__name__}.")
    sizes: dict[str, tuple[int, ...]] = {"agents": (spec.agents,), "horizon": (spec.horizon,)}

    layouts = _parts_by_name(spec.observation)
    _require(layouts, "spec.observation is empty.")
    for name, layout in layouts.items():
        _check_observation_layout(name, layout, spec.actions)
        sizes[name] = layout.shape

    _require(
        isinstance(spec.actions, Actions),
        f"spec.actions must be Discrete, MultiDiscrete or Continuous, not {spec.actions!r}.",
    )
    if isinstance(spec.actions, Continuous):
        _check_bounds(spec.actions, spec.agents)
        sizes["actions"] = spec.actions.shape
    elif isinstance(spec.actions, Discrete):
        sizes["actions"] = (spec.actions.choices,)
    else:
        sizes["actions"] = spec.actions.sizes

    if spec.state is not None:
        _require(
            isinstance(spec.state, Vector | Entities),
            "spec.state must be a Vector, Entities or None.",
        )
        if isinstance(spec.state, Entities):
            _check_entities("state", spec.state, spec.actions)
        sizes["state"] = spec.state.shape

    for name, numbers in sizes.items():
        _require(
            numbers and all(isinstance(number, Integral) and number >= 1 for number in numbers),
            f"spec.{name} must be sized by whole numbers of 1 or more, not {list(numbers)}.",
        )
    _require(
        spec.team_reward in ("shared", "sum", None),
        f"spec.team_reward must be 'shared', 'sum' or None, not {spec.team_reward!r}.",
    )
    if spec.groups is not None:
        _check_groups(spec.groups, spec.agents)


def _check_observation_layout(name: str, layout: ObservationSpec, actions: Actions) -> None:
    _require(
        isinstance(layout, ObservationSpec),
        f"spec.{name} must be a Vector, a Grid, an Image or Entities, not {layout!r}.",
    )
    if isinstance(layout, Entities):
        _check_entities(name, layout, actions)
    if isinstance(layout, Grid) and layout.symbols is not None:
        _require(
            len(layout.symbols) == layout.channels,
            f"spec.{name} needs one count of symbols for each of {layout.channels} channels.",
        )


def _check_bounds(actions: Continuous, agents: int) -> None:
    low, high = actions.bounds
    shapes = {(), actions.shape, (agents, *actions.shape)}
    _require({low.shape, high.shape} <= shapes, f"spec.actions needs bounds of {shapes}.")
    _require((low <= high).all() and (low < high).any(), "spec.actions needs low below high.")


def _check_groups(groups: Mapping[str, Any], agents: int) -> None:
    for name in groups:
        check_name(str(name))
    seats = [seat for group_seats in groups.values() for seat in group_seats]
    _require(
        sorted(seats) == list(range(agents)) and all(groups.values()),
        f"spec.groups must put each of {agents} seats in one group, not {groups}.",
    )


def _check_entities(name: str, layout: Entities, actions: Actions) -> None:
    _require(
        layout.presence in (None, *range(layout.features)),
        f"spec.{name}.presence must be one of its {layout.features} columns, or None.",
    )
    targets = layout.targets
    choices = actions.choices if isinstance(actions, Discrete) else 0
    distinct_rows = set(targets) & set(range(layout.rows))
    _require(
        len(distinct_rows) == len(targets) and len(targets) <= choices,
        f"spec.{name}.targets must be different rows, one for each of the last choices of a "
        f"Discrete action, not {list(targets)}.",
    )


def _parts_by_name(observation: Any) -> dict[str, Any]:
    """Return the parts of an observation, or of its layout, under the names used in messages."""
    if isinstance(observation, Mapping):
        return {f"observation['{name}']": part for name, part in observation.items()}
    return {"observation": observation}


def _declared_arrays(
    step: Step, spec: EnvSpec
) -> Iterator[tuple[str, Any, ObservationSpec, tuple[int, ...]]]:
    """Yield the name, value, layout and leading axes of each array that the spec describes."""
    parts = _parts_by_name(step.observation)
    for name, layout in _parts_by_name(spec.observation).items():
        yield name, parts[name], layout, (spec.agents,)
    if spec.state is not None:
        yield "state", step.state, spec.state, ()


def _trace(method: str, function: Callable[..., Any], *arguments: Any) -> tuple[Any, Step]:
    """Trace a method without running it, and return the shapes of its state and its step."""

    def call(*arguments: Any) -> Any:
        result = function(*arguments)
        _require(
            isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], Step),
            f"{method} must return a pair: the state, then a covey.Step.",
        )
        for path, leaf in jax.tree.leaves_with_path(result):
            _require(
                isinstance(leaf, jax.Array | np.ndarray | np.generic | int | float),
                f"{method} returns a {type(leaf).__name__} at {jax.tree_util.keystr(path)}. "
                "Return only arrays and numbers.",
            )
        return result

    try:
        return jax.eval_shape(call, *arguments)
    except MemoryError as error:
        raise InputError(
            f"env.options: the environment is too large for this machine. {error}"
        ) from error
    except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
        raise InputError(
            f"The environment's {method} cannot be compiled. Use jax.numpy on arrays, and "
            f"jnp.where in place of `if`. JAX says: {str(error).splitlines()[0]}"
        ) from error


def _check_step(method: str, step: Step, spec: EnvSpec) -> None:
    """Check the shapes and dtypes in a step that `method` returned against the spec."""
    _require(
        step.waiting is None or (spec.turns and np.shape(step.waiting) == (spec.agents,)),
        f"{method} may give `waiting` only if spec.turns is set, and then one for each agent.",
    )

    def check(name: str, value: Any, *shapes: tuple[int, ...]) -> None:
        _require(hasattr(value, "shape"), f"{method} must give an array as {name}.")
        expected = " or ".join(map(str, shapes))
        _require(
            value.shape in shapes, f"{method} gives {name} of shape {value.shape}, not {expected}."
        )

    returned = sorted(_parts_by_name(step.observation))
    declared = sorted(_parts_by_name(spec.observation))
    _require(returned == declared, f"{method} gives {returned}, but the spec declares {declared}.")
    _require(
        (step.state is None) == (spec.state is None),
        f"{method} must give a global state if spec.state declares one, and not otherwise.",
    )
    for name, value, layout, leading in _declared_arrays(step, spec):
        check(name, value, leading + layout.shape)
        _require(
            jnp.issubdtype(layout.dtype, jnp.floating)
            or not jnp.issubdtype(value.dtype, jnp.floating),
            f"{method} gives {name} as {value.dtype}, but the spec declares {layout.dtype}.",
        )
    check("reward", step.reward, (spec.agents,), (), (1,))
    check("terminated", step.terminated, ())
    check("truncated", step.truncated, ())
    if step.alive is not None:
        check("alive", step.alive, (spec.agents,))
    _require(
        (step.hears is not None) == spec.limits_hearing,
        f"{method} must give `hears` if spec.limits_hearing is set, and not otherwise.",
    )
    if step.hears is not None:
        check("hears", step.hears, (spec.agents, spec.agents))
    if step.legal is not None:
        possible = jax.eval_shape(lambda: blank_timestep(spec)).legal
        if possible is None:
            raise InputError(f"{_ERROR_PREFIX} continuous actions take no `legal`.")
        check("legal", step.legal, possible.shape)
    _require(isinstance(step.metrics, Mapping | None), f"{method} must give metrics as a dict.")
    for name, value in (step.metrics or {}).items():
        _require(
            isinstance(name, str) and name not in RESERVED_METRICS and "/" not in name,
            f"rename the metric {name!r}. A name has no '/' and is none of {RESERVED_METRICS}.",
        )
        check(f"the metric '{name}'", value, ())


def _check_same_structure(method: str, before: Any, after: Any) -> None:
    old_tree: object = jax.tree.structure(before)
    new_tree: object = jax.tree.structure(after)
    _require(
        old_tree == new_tree,
        f"the state's structure is {old_tree} after reset and {new_tree} after {method}. "
        "It must not change.",
    )
    for (path, old), new in zip(
        jax.tree.leaves_with_path(before), jax.tree.leaves(after), strict=True
    ):
        _require(
            (old.shape, old.dtype) == (new.shape, new.dtype),
            f"state{jax.tree_util.keystr(path)} is {old.dtype}{list(old.shape)} after reset and "
            f"{new.dtype}{list(new.shape)} after {method}. It must not change.",
        )


def _play(env: Env, key: PRNGKeyArray, steps: int) -> tuple[Step, tuple[Step, Array]]:
    """Play at random from one reset, and go back to that reset whenever an episode ends.

    Return the reset's step, then the later steps together with who was alive before each.
    """
    spec = env.spec
    reset_key, key = jax.random.split(key)
    state, first = jax.tree.map(jnp.asarray, env.reset(reset_key))

    def make_carry(state: Any, step: Step, time: Array) -> tuple:
        timestep = first_timestep(spec, step)
        return state, timestep.legal, timestep.alive, time

    start = make_carry(state, first, jnp.int32(0))

    def advance(carry: Any, key: PRNGKeyArray) -> tuple[Any, tuple[Step, Array]]:
        state, legal, alive, time = carry
        action_key, step_key = jax.random.split(key)
        actions = random_actions(action_key, spec, legal)
        state, step = jax.tree.map(jnp.asarray, env.step(step_key, state, actions))
        ended = jnp.logical_or(step.terminated, step.truncated) | (time + 1 >= spec.horizon)
        return select(ended, start, make_carry(state, step, time + 1)), (step, alive)

    _, history = jax.lax.scan(advance, start, jax.random.split(key, steps))
    return first, history


def _check_values(method: str, steps: Step, spec: EnvSpec) -> None:
    """Check that a batch of steps is finite, fits its dtypes and leaves a legal action."""
    for path, leaf in jax.tree.leaves_with_path(steps):
        name = jax.tree_util.keystr(path).lstrip(".")
        _require(np.isfinite(leaf).all(), f"{method} gives NaN or infinity in {name}.")
    for name, value, layout, _ in _declared_arrays(steps, spec):
        span = f"{method} gives {name} from {value.min()} to {value.max()}"
        if not jnp.issubdtype(layout.dtype, jnp.floating):
            fits = np.array_equal(value.astype(layout.dtype), value)
            _require(fits, f"{span}, which does not fit the declared {layout.dtype}.")
        if isinstance(layout, Grid) and layout.symbols is not None:
            fits = bool(((value >= 0) & (value < np.asarray(layout.symbols))).all())
            _require(fits, f"{span}, but its channels declare {layout.symbols} symbols.")
    if steps.legal is not None:
        _require(
            _legal_actions(spec, steps.legal).any(axis=-1).all(),
            f"{method} leaves an agent with no legal action. Allow one, even to an agent that is "
            "dead or waiting, and on the last step.",
        )
