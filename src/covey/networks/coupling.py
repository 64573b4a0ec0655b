"""Finding out whether a policy passes information between its agents."""

from collections.abc import Collection
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Shaped

from covey.core.rollout import TimeStep, blank_timestep
from covey.core.spec import Bytes, EnvSpec, Image
from covey.maths.batching import select
from covey.networks.policy import AbstractPolicy, Noise

_STEPS = 4
_ENVS = 64


def couples(policy: AbstractPolicy, seats: Collection[int]) -> bool:
    """Return whether these seats act on what the others are given, or the others on theirs.

    The policy plays random inputs, and then again with those of either side replaced. It must
    choose exactly the same actions on the side whose inputs were kept.
    """
    spec = policy.spec
    generator = np.random.default_rng(0)
    inputs = _random_inputs(spec, generator)
    replacement = _random_inputs(spec, generator)
    actions = _actions(policy, *inputs)
    inside = np.isin(range(spec.agents), list(seats))
    for kept in (inside, ~inside):
        again = _actions(policy, *_mixed(kept, inputs, replacement))
        if not np.array_equal(actions[:, :, :, kept], again[:, :, :, kept], equal_nan=True):
            return True
    return False


def _random_inputs(spec: EnvSpec, generator: np.random.Generator) -> tuple[TimeStep, Noise]:
    """Return the first steps of some episodes, with batch axes [time, env], and their noise."""
    batch = (_STEPS, _ENVS, spec.agents)

    def values(shape: tuple[int, ...], dtype: Any, most: int = 1) -> Shaped[np.ndarray, "..."]:
        if np.issubdtype(dtype, np.floating):
            return generator.normal(size=batch + shape).astype(dtype)
        return generator.integers(0, most + 1, batch + shape).astype(dtype)

    def observation(space: Any) -> Shaped[np.ndarray, "..."]:
        return values(space.shape, space.dtype, 255 if isinstance(space, Image | Bytes) else 1)

    blank = blank_timestep(spec).for_acting()
    timestep = jax.tree.map(lambda x: np.broadcast_to(x, batch[:2] + x.shape), blank)._replace(
        observation=jax.tree.map(observation, spec.observation),
        previous_action=values(spec.actions.shape, spec.actions.dtype),
        previous_reward=values((), np.float32),
        first=np.broadcast_to(np.arange(_STEPS)[:, None] == 0, batch[:2]),
    )
    return timestep, jnp.asarray(generator.random(batch + spec.actions.shape, np.float32))


def _mixed(
    kept: Bool[np.ndarray, " agent"], inputs: tuple[TimeStep, Noise], other: tuple[TimeStep, Noise]
) -> tuple[TimeStep, Noise]:
    """Return `inputs` in the seats that are kept, and `other` in the rest."""
    mask = jnp.broadcast_to(kept, (_STEPS, _ENVS, len(kept)))
    by_agent = [(timestep._replace(first=None), noise) for timestep, noise in (inputs, other)]  # type: ignore[arg-type]
    timestep, noise = select(mask, *by_agent)
    return timestep._replace(first=inputs[0].first), noise


@jax.jit
def _actions(
    policy: AbstractPolicy, timestep: TimeStep, noise: Noise
) -> Shaped[Array, "2 time env agent ..."]:
    """Return the sampled actions and the greedy ones. The latter show even a weak influence."""

    def step(carry: Any, inputs: tuple[TimeStep, Noise]) -> tuple[Any, Array]:
        _, greedy = policy.decide(carry, inputs[0], None)
        carry, sampled = policy.decide(carry, *inputs)
        return carry, jnp.stack([sampled, greedy])

    _, actions = jax.lax.scan(step, policy.initial_carry(_ENVS), (timestep, noise))
    return actions.swapaxes(0, 1)
