"""The base of the general adapters for gymnax and JaxMARL: actions, observations and `info`.

Those libraries give each agent separate arrays, which may differ in shape. covey stacks the agents
on one axis, so this module pads the smaller arrays with zeros and masks the missing actions.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray, Shaped

from covey.core.spec import DEFAULT_HORIZON, EnvSpec, Grid, ObservationSpec, TeamReward, Vector
from covey.core.step import Observation, Step
from covey.envs.action_spaces import action_space_of, assemble_action, joint_actions
from covey.envs.config import EnvConfig
from covey.envs.parts import layout_as, metric_name
from covey.envs.wrappers import Wrapper

_KIND_BY_NUMBER_OF_AXES = {1: "vector", 2: "table", 3: "grid"}


class JaxAdapterState(NamedTuple):
    """The library's state, and the number of steps taken so far in this episode."""

    inner: Any
    steps: Int[Array, ""]


class JaxAdapter(ABC):
    """Another library's JAX environment, in covey's protocol.

    A subclass provides `library_reset` and `library_step`. The shapes of the observations come from
    tracing a reset, because the observation spaces that environments declare are often wrong.

    Attributes:
        names: The agents' names, if the library has any.
        limit: The number of steps in the longest episode, or None if that is unknown.
        team_reward_is_guess: True if nothing says how the agents' rewards make the team's reward,
            so that their sum is assumed.
    """

    names: Sequence[Any] = ()
    team_reward_is_guess = False

    def __init__(
        self, library_spaces: Sequence[Any], limit: int | None, team_reward: TeamReward | None
    ) -> None:
        self.limit = limit
        self._library_spaces = library_spaces
        self._action_spaces = [action_space_of(space) for space in library_spaces]
        self._logged_keys: tuple[str, ...] = ()
        actions = joint_actions(self._action_spaces)
        shapes = reset_shapes(self.reset)
        self.spec = EnvSpec(
            agents=len(library_spaces),
            observation=jax.tree.map(_infer_layout, shapes.observation),
            actions=actions,
            state=None if shapes.state is None else Vector(shapes.state.size),
            horizon=limit or DEFAULT_HORIZON,
            team_reward=team_reward,
        )

    @abstractmethod
    def library_reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        """Reset the library's environment. The step's `observation` and `legal` list the seats."""

    @abstractmethod
    def library_step(
        self, key: PRNGKeyArray, state: JaxAdapterState, actions: list
    ) -> tuple[Any, Step]:
        """Step the library's environment, and return its state and a step.

        The step holds lists as in `library_reset`, and its `metrics` are the whole `info`.
        """

    def configured(self, config: EnvConfig) -> Self:
        """Return a copy that logs `env.metrics`, and uses `env.max_steps` if it has no limit."""
        available_keys = self.info_keys() if config.metrics else []
        adapter = copy.copy(self)
        adapter._logged_keys = tuple(key for key in config.metrics if key in available_keys)
        adapter.limit = self.limit or config.max_steps
        adapter.spec = replace(self.spec, horizon=adapter.limit or DEFAULT_HORIZON)
        return adapter

    def info_keys(self) -> list[str]:
        """Return the dotted keys of a step's `info`, found by tracing a step without running it."""

        def first_info(key: PRNGKeyArray) -> dict[str, Array]:
            shape = (self.spec.agents, *self.spec.actions.shape)
            actions = jnp.zeros(shape, self.spec.actions.dtype)
            state, _ = self.reset(key)
            _, step = self.library_step(key, state, self._to_library_actions(actions))
            return _leaves_by_name(step.metrics)

        return sorted(jax.eval_shape(first_info, jax.random.key(0)))

    def reset(self, key: PRNGKeyArray) -> tuple[JaxAdapterState, Step]:
        inner, step = self.library_reset(key)
        state = JaxAdapterState(jax.tree.map(jnp.asarray, inner), steps=jnp.int32(0))
        return state, self._stack_agents(step)

    def step(
        self, key: PRNGKeyArray, state: JaxAdapterState, actions: Shaped[Array, "agent ..."]
    ) -> tuple[JaxAdapterState, Step]:
        inner, step = self.library_step(key, state, self._to_library_actions(actions))
        info = _leaves_by_name(step.metrics) if self._logged_keys else {}
        metrics = {
            metric_name(name): jnp.mean(info[name], dtype=float) for name in self._logged_keys
        }
        state = JaxAdapterState(inner, state.steps + 1)
        return state, self._stack_agents(step)._replace(metrics=metrics)

    def _to_library_actions(self, actions: Shaped[Array, "agent ..."]) -> list[Any]:
        """Return each agent's action in the form that its action space asks for."""
        rows = actions.astype(self.spec.actions.dtype).reshape(len(actions), -1)
        return [
            assemble_action(space, iter(row), jnp)
            for space, row in zip(self._library_spaces, rows, strict=True)
        ]

    def _stack_agents(self, step: Step) -> Step:
        legal = self._stack_masks(step.legal)
        return step._replace(observation=_stack_observations(step.observation), legal=legal)

    def _stack_masks(self, masks: Any) -> Bool[Array, "agent *head choice"] | None:
        """Turn a list of the agents' flat masks into one array, or None if no mask is needed."""
        head_sizes = [space.sizes for space in self._action_spaces]
        is_continuous = not head_sizes[0]
        agents_are_alike = all(sizes == head_sizes[0] for sizes in head_sizes)
        if is_continuous or (masks is None and agents_are_alike):
            return None
        if not masks:
            masks = [np.ones(sum(sizes), bool) for sizes in head_sizes]
        masks_by_head = [
            jnp.split(jnp.ravel(mask), np.cumsum(sizes)[:-1])
            for mask, sizes in zip(masks, head_sizes, strict=True)
        ]
        legal = _pad_and_stack([_pad_and_stack(heads) for heads in masks_by_head]).astype(bool)
        # Every head needs a legal choice, so choice 0 is allowed wherever nothing else is.
        legal = legal.at[..., 0].set(legal[..., 0] | ~legal.any(-1))
        if all(space.single for space in self._action_spaces):
            return legal[:, 0]
        return legal


def find_jax_adapter(env: Any) -> JaxAdapter | None:
    """Return the `JaxAdapter` that `env` is or wraps, or None if there is none."""
    while isinstance(env, Wrapper):
        env = env.env
    return env if isinstance(env, JaxAdapter) else None


def configure_adapter(env: Any, config: EnvConfig) -> Any:
    """Apply `config` to the `JaxAdapter` in `env`, if there is one, and keep its wrappers."""
    if isinstance(env, JaxAdapter):
        return env.configured(config)
    if find_jax_adapter(env) is None:
        return env
    return env.rewrap(configure_adapter(env.env, config))


def reset_shapes(reset: Callable[[PRNGKeyArray], tuple[Any, Step]]) -> Any:
    """Return the `Step` of a reset with shapes and dtypes in place of arrays. Nothing is run."""
    return jax.eval_shape(lambda key: reset(key)[1], jax.eval_shape(jax.random.key, 0))


def _pad_and_stack(rows: Sequence[Any]) -> Shaped[Array, "row ..."]:
    """Stack arrays on a new first axis, after padding the smaller ones with zeros at the end."""
    largest_shape = np.max([jnp.shape(row) for row in rows], axis=0).astype(int)
    padded = []
    for row in map(jnp.asarray, rows):
        if row.ndim:
            row = jnp.pad(row, [(0, missing) for missing in largest_shape - row.shape])
        padded.append(row)
    return jnp.stack(padded)


def _stack_observations(observations: Any) -> Observation:
    """Stack the agents' observations part by part. An agent that lacks a part sees zeros."""
    agents = [_leaves_by_name(observation) for observation in observations]
    seats = range(len(agents))
    stacked = {}
    for name in sorted({name for parts in agents for name in parts}):
        rows = {seat: jnp.atleast_1d(agents[seat][name]) for seat in seats if name in agents[seat]}
        numbers_of_axes = {row.ndim for row in rows.values()}
        if len(numbers_of_axes) > 1 or max(numbers_of_axes) > 3:
            rows = {seat: row.ravel() for seat, row in rows.items()}
        template = rows[min(rows)]
        part = _pad_and_stack(
            [rows[seat] if seat in rows else jnp.zeros_like(template) for seat in seats]
        )
        is_grid_of_bytes = part.dtype == "uint8" and part.ndim == 4
        stacked[name] = part if is_grid_of_bytes else jnp.float32(part)
    if len(stacked) == 1:
        return next(iter(stacked.values()))
    return stacked


def _leaves_by_name(tree: Any) -> dict[str, Any]:
    """Return the leaves of a pytree under dotted names, such as "agent_0.image"."""
    return {
        jax.tree_util.keystr(path, simple=True, separator="."): leaf
        for path, leaf in jax.tree.leaves_with_path(tree)
    }


def _infer_layout(part: jax.ShapeDtypeStruct) -> ObservationSpec:
    """Choose a layout for a stacked part of the observation, from its dtype and its axes."""
    shape = part.shape[1:]
    if part.dtype == "uint8":
        return Grid(*shape)
    return layout_as("", _KIND_BY_NUMBER_OF_AXES[len(shape)], shape, part.dtype)
