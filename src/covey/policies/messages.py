"""Finding out whether a policy's agents pass information to each other.

Two policies share a game by each being run for all the seats. That is right only if what one
does in a seat depends on that seat's own history alone.
"""

import math
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Shaped

from covey.core.rollout import TimeStep, blank_timestep
from covey.core.spec import EnvSpec
from covey.core.system import in_background
from covey.maths.batching import as_arrays, select
from covey.networks.custom import Custom
from covey.networks.normaliser import RunningNormaliser

_STEPS = 4
"""The length of the trial episodes, in which a message may also arrive late."""


def has_users_classes(tree: Any) -> bool:
    """Say whether any node is of a class that is not covey's, Python's or an array's."""

    def is_users(node: Any) -> bool:
        package = type(node).__module__.partition(".")[0]
        return package not in ("covey", "builtins", "jax", "jaxlib", "numpy")

    def stops_at(node: Any) -> bool:  # A `Custom` part is only ever shown one agent.
        return is_users(node) or isinstance(node, Custom)

    return any(map(is_users, jax.tree.leaves(tree, is_leaf=stops_at)))


def passes_messages(policy: Any) -> bool:
    """Say whether changing what some agents see changes what the others do.

    It tries random weights, since an untrained policy may not use its channel yet. So `policy`
    may hold shapes or tracers.
    """
    leaves, structure = jax.tree.flatten(policy)
    shapes = tuple(jax.ShapeDtypeStruct(np.shape(x), jnp.result_type(x)) for x in leaves)
    # The caller may be tracing a program, and a new thread is outside that trace.
    return in_background(partial(_try, structure, shapes)).result()


@cache
def _try(structure: Any, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> bool:
    random = np.random.default_rng(0)
    policy = _with_random_weights(jax.tree.unflatten(structure, shapes), random)
    spec = policy.spec
    size = spec.agents * sum(math.prod(part.shape) for part in jax.tree.leaves(spec.observation))
    envs = int(np.clip(2**19 // size, 16, 512))
    changed = random.random((envs, spec.agents)) < 0.5
    first = _random_steps(spec, envs, random)
    second = _random_steps(spec, envs, random)
    actions, other_actions = jax.device_get(_play_both(policy, first, second, changed))
    return not np.array_equal(actions[:, ~changed], other_actions[:, ~changed], equal_nan=True)


@jax.jit
def _play_both(
    policy: Any, first: TimeStep, second: TimeStep, changed: Bool[Array, "env agent"]
) -> Shaped[Array, "2 time env agent ..."]:
    """Play the `first` steps; and again, with the `second` in the seats that are `changed`."""

    def play(seats: Bool[Array, "env agent"]) -> Array:
        def step(carry: Any, both: tuple[TimeStep, TimeStep]) -> tuple[Any, Array]:
            names = ("observation", "previous_action", "previous_reward")
            seen = {x: select(seats, getattr(both[1], x), getattr(both[0], x)) for x in names}
            return policy.decide(carry, both[0]._replace(**seen), None)

        carry = as_arrays(policy.initial_carry(len(seats)))
        return jax.lax.scan(step, carry, (first, second))[1]

    return jax.lax.map(play, jnp.stack([jnp.zeros_like(changed), changed]))


def _with_random_weights(shapes: Any, random: np.random.Generator) -> Any:
    """Matrices have both signs. Vectors are positive, since one may be a variance."""

    def draw(part: Any) -> Any:
        if isinstance(part, RunningNormaliser):
            return jax.tree.map(lambda x: np.ones(x.shape, x.dtype), part)
        if not jnp.issubdtype(part.dtype, jnp.floating):
            return np.zeros(part.shape, part.dtype)
        if part.ndim < 2:
            return np.asarray(random.uniform(0.1, 0.3, part.shape), part.dtype)
        deviation = math.sqrt(2 / max(*part.shape[-2:], 1))
        return random.normal(0, deviation, part.shape).astype(part.dtype)

    return jax.tree.map(draw, shapes, is_leaf=lambda x: isinstance(x, RunningNormaliser))


def _random_steps(spec: EnvSpec, envs: int, random: np.random.Generator) -> TimeStep:
    """Return the first steps [time, env] of episodes in which agents see noise."""

    def observe(layout: Any) -> np.ndarray:
        shape = (_STEPS, envs, spec.agents, *layout.shape)
        if np.dtype(layout.dtype).kind == "f":
            return random.normal(0, 3, shape).astype(np.float32)
        counts = getattr(layout, "symbols", None) or (2 if layout.dtype == "bool" else 128)
        return random.integers(counts, size=shape).astype(layout.dtype)

    blank = jax.tree.map(
        lambda x: np.broadcast_to(x, (_STEPS, envs, *x.shape)), blank_timestep(spec).for_acting()
    )
    actions = random.integers(2, size=blank.previous_action.shape)
    return blank._replace(
        observation=jax.tree.map(observe, spec.observation),
        previous_action=actions.astype(blank.previous_action.dtype),
        previous_reward=random.normal(size=blank.previous_reward.shape).astype(np.float32),
        first=np.broadcast_to(np.arange(_STEPS)[:, None] == 0, blank.first.shape),
    )
