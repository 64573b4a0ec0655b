"""Finding out whether a policy's agents pass information to each other.

When two policies share a game, each is run for all the seats. That is right only if a policy's
action in a seat depends on that seat's history alone. To test this, the policy is run twice with
random weights. Some seats get other inputs the second time, and the rest must act as before.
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
"""The length of the test episodes. There are several steps because a message may arrive late."""


def has_users_classes(tree: Any) -> bool:
    """Return whether any node is of a class that is not covey's, Python's or an array's."""

    def is_users(node: Any) -> bool:
        package = type(node).__module__.partition(".")[0]
        return package not in ("covey", "builtins", "jax", "jaxlib", "numpy")

    def stops_at(node: Any) -> bool:  # A `Custom` part is only ever shown one agent.
        return is_users(node) or isinstance(node, Custom)

    return any(map(is_users, jax.tree.leaves(tree, is_leaf=stops_at)))


def passes_messages(policy: Any) -> bool:
    """Return whether changing what some agents see changes what the others do.

    The test uses random weights, since an untrained policy may not use its channel yet. So
    `policy` may hold shapes or tracers.
    """
    leaves, structure = jax.tree.flatten(policy)
    shapes = tuple(jax.ShapeDtypeStruct(np.shape(leaf), jnp.result_type(leaf)) for leaf in leaves)
    # The caller may be tracing a program, and a new thread is outside that trace.
    return in_background(partial(_test_for_messages, structure, shapes)).result()


@cache
def _test_for_messages(structure: Any, shapes: tuple[jax.ShapeDtypeStruct, ...]) -> bool:
    rng = np.random.default_rng(0)
    policy = _with_random_weights(jax.tree.unflatten(structure, shapes), rng)
    spec = policy.spec
    size = spec.agents * sum(math.prod(part.shape) for part in jax.tree.leaves(spec.observation))
    envs = int(np.clip(2**19 // size, 16, 512))  # Large observations get fewer environments.
    changed = rng.random((envs, spec.agents)) < 0.5
    first = random_steps(spec, _STEPS, envs, rng)
    second = random_steps(spec, _STEPS, envs, rng)
    actions, other_actions = jax.device_get(_play_both(policy, first, second, changed))
    return not np.array_equal(actions[:, ~changed], other_actions[:, ~changed], equal_nan=True)


@jax.jit
def _play_both(
    policy: Any, first: TimeStep, second: TimeStep, changed: Bool[Array, "env agent"]
) -> Shaped[Array, "2 time env agent ..."]:
    """Return the actions on `first`, and then with `second`'s inputs in the `changed` seats."""

    def play(seats: Bool[Array, "env agent"]) -> Array:
        def step(carry: Any, both: tuple[TimeStep, TimeStep]) -> tuple[Any, Array]:
            original, other = both
            inputs = {
                name: select(seats, getattr(other, name), getattr(original, name))
                for name in ("observation", "previous_action", "previous_reward")
            }
            return policy.decide(carry, original._replace(**inputs), None)

        carry = as_arrays(policy.initial_carry(len(seats)))
        return jax.lax.scan(step, carry, (first, second))[1]

    return jax.lax.map(play, jnp.stack([jnp.zeros_like(changed), changed]))


def _with_random_weights(shapes: Any, rng: np.random.Generator) -> Any:
    """Fill the shapes with random weights. Vectors are positive, since one may be a variance."""

    def draw(part: Any) -> Any:
        if isinstance(part, RunningNormaliser):
            return jax.tree.map(lambda x: np.ones(x.shape, x.dtype), part)
        if not jnp.issubdtype(part.dtype, jnp.floating):
            return np.zeros(part.shape, part.dtype)
        if part.ndim < 2:
            return np.asarray(rng.uniform(0.1, 0.3, part.shape), part.dtype)
        deviation = math.sqrt(2 / max(*part.shape[-2:], 1))
        return rng.normal(0, deviation, part.shape).astype(part.dtype)

    return jax.tree.map(draw, shapes, is_leaf=lambda x: isinstance(x, RunningNormaliser))


def random_steps(spec: EnvSpec, steps: int, envs: int, rng: np.random.Generator) -> TimeStep:
    """Return the first steps [time, env] of episodes in which agents see noise."""

    def observe(layout: Any) -> np.ndarray:
        shape = (steps, envs, spec.agents, *layout.shape)
        if np.dtype(layout.dtype).kind == "f":
            return rng.normal(0, 3, shape).astype(np.float32)
        default_limit = 2 if layout.dtype == "bool" else 128
        limit = getattr(layout, "symbols", None) or default_limit
        return rng.integers(limit, size=shape).astype(layout.dtype)

    template = jax.tree.map(
        lambda x: np.broadcast_to(x, (steps, envs, *x.shape)), blank_timestep(spec).for_acting()
    )
    actions = rng.integers(2, size=template.previous_action.shape)
    return template._replace(
        observation=jax.tree.map(observe, spec.observation),
        previous_action=actions.astype(template.previous_action.dtype),
        previous_reward=rng.normal(size=template.previous_reward.shape).astype(np.float32),
        first=np.broadcast_to(np.arange(steps)[:, None] == 0, template.first.shape),
    )
