"""What the general adapters of gymnax and JaxMARL share: spaces, observations and `info`."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray, Shaped

from covey.core.spec import DEFAULT_HORIZON, EnvSpec, Grid, TeamReward, Vector
from covey.core.step import Observation, Step
from covey.envs.action_spaces import action_space_of, assemble, joint_actions
from covey.envs.config import EnvConfig
from covey.envs.parts import layout_as, metric_name
from covey.envs.wrappers import Wrapper


class JaxAdapterState(NamedTuple):
    inner: Any
    steps: Int[Array, ""]


class JaxAdapter(ABC):
    """Shapes are taken from what a reset gives, as declared observation spaces are often wrong.

    Attributes:
        limit: The longest episode, if that is known.
        guesses_rule: Nothing says how the agents' rewards make the team's, so their sum is taken.
    """

    names: Sequence[Any] = ()
    guesses_rule = False

    def __init__(self, spaces: Sequence[Any], limit: int | None, rule: TeamReward | None) -> None:
        self._spaces, self.limit, self._logged = spaces, limit, tuple[str, ...]()
        self._moves = list(map(action_space_of, spaces))
        actions, first = joint_actions(self._moves), first_step(self.reset)
        self.spec = EnvSpec(
            agents=len(spaces),
            observation=jax.tree.map(_layout, first.observation),
            actions=actions,
            state=None if first.state is None else Vector(first.state.size),
            horizon=limit or DEFAULT_HORIZON,
            team_reward=rule,
        )

    @abstractmethod
    def begin(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        """The library's reset. The step's `observation` and `legal` are lists, by seat."""

    @abstractmethod
    def advance(self, key: PRNGKeyArray, state: JaxAdapterState, actions: list) -> tuple[Any, Step]:
        """The library's step, likewise. The step's `metrics` are its whole info."""

    def configured(self, config: EnvConfig) -> Self:
        """With the keys of `info` to log, and a time limit for an environment that has none."""
        other, known = copy.copy(self), self.info_keys() if config.metrics else []
        other._logged = tuple(key for key in config.metrics if key in known)
        other.limit = self.limit or config.max_steps
        other.spec = replace(self.spec, horizon=other.limit or DEFAULT_HORIZON)
        return other

    def info_keys(self) -> list[str]:
        def info(key: PRNGKeyArray) -> dict[str, Array]:
            actions = jnp.zeros(
                (self.spec.agents, *self.spec.actions.shape), self.spec.actions.dtype
            )
            return _named(self.advance(key, self.reset(key)[0], self._own(actions))[1].metrics)

        return sorted(jax.eval_shape(info, jax.random.key(0)))

    def reset(self, key: PRNGKeyArray) -> tuple[JaxAdapterState, Step]:
        inner, step = self.begin(key)
        return JaxAdapterState(jax.tree.map(jnp.asarray, inner), jnp.int32(0)), self._stacked(step)

    def step(
        self, key: PRNGKeyArray, state: JaxAdapterState, actions: Shaped[Array, "agent ..."]
    ) -> tuple[JaxAdapterState, Step]:
        inner, step = self.advance(key, state, self._own(actions))
        info = _named(step.metrics) if self._logged else {}
        metrics = {metric_name(key): jnp.mean(info[key], dtype=float) for key in self._logged}
        return JaxAdapterState(inner, state.steps + 1), self._stacked(step)._replace(
            metrics=metrics
        )

    def _own(self, actions: Shaped[Array, "agent ..."]) -> list[Any]:
        actions = actions.astype(self.spec.actions.dtype).reshape(len(actions), -1)
        return [assemble(x, iter(row), jnp) for x, row in zip(self._spaces, actions, strict=True)]

    def _stacked(self, step: Step) -> Step:
        masks: Any = step.legal
        sizes, legal = [moves.sizes for moves in self._moves], None
        if sizes[0] and (masks is not None or sizes.count(sizes[0]) < len(sizes)):
            masks = masks or [np.ones(sum(own), bool) for own in sizes]
            heads = [
                jnp.split(jnp.ravel(x), np.cumsum(n)[:-1])
                for x, n in zip(masks, sizes, strict=True)
            ]
            legal = padded([padded(own) for own in heads]).astype(bool)
            legal = legal.at[..., 0].set(legal[..., 0] | ~legal.any(-1))
            legal = legal[:, 0] if all(moves.single for moves in self._moves) else legal
        return step._replace(observation=_joined(step.observation), legal=legal)


def adapter_in(env: Any) -> JaxAdapter | None:
    """The general adapter that `env` is, or wraps."""
    while isinstance(env, Wrapper):
        env = env.env
    return env if isinstance(env, JaxAdapter) else None


def configured(env: Any, config: EnvConfig) -> Any:
    if isinstance(env, JaxAdapter):
        return env.configured(config)
    return env if adapter_in(env) is None else env.rewrap(configured(env.env, config))


def padded(rows: Sequence[Any]) -> Shaped[Array, "row ..."]:
    """Arrays on a first axis, with zeros after the smaller ones."""
    shape = np.max([jnp.shape(row) for row in rows], axis=0).astype(int)
    grown = [
        jnp.pad(x, [(0, n) for n in shape - x.shape]) if x.ndim else x
        for x in map(jnp.asarray, rows)
    ]
    return jnp.stack(grown)


def _joined(observations: Any) -> Observation:
    named = [_named(own) for own in observations]
    parts = {}
    for name in sorted({name for own in named for name in own}):
        rows = [jnp.atleast_1d(own[name]) for own in named if name in own]
        if len({row.ndim for row in rows}) > 1 or rows[0].ndim > 3:
            rows = [row.ravel() for row in rows]
        found = iter(rows)
        rows = [next(found) if name in own else jnp.zeros_like(rows[0]) for own in named]
        part = padded(rows)
        parts[name] = part if part.dtype == "uint8" and part.ndim == 4 else jnp.float32(part)
    return parts.popitem()[1] if len(parts) == 1 else parts


def _named(tree: Any) -> dict[str, Any]:
    """A tree's leaves, by dotted names."""
    leaves = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def _layout(part: Any) -> Any:
    shape = part.shape[1:]
    if part.dtype == "uint8":
        return Grid(*shape)
    return layout_as("", ("vector", "table", "grid")[len(shape) - 1], shape, part.dtype)


def first_step(reset: Callable[[PRNGKeyArray], tuple[Any, Step]]) -> Any:
    """The `Step` of a reset, with each array's shape and dtype in its place. Nothing is run."""
    return jax.eval_shape(lambda: reset(jax.random.key(0))[1])
