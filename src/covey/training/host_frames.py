"""Watching a policy play a PettingZoo or Gymnasium environment, in this process."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import jax
import numpy as np
from jaxtyping import UInt8

from covey.core.errors import InputError
from covey.envs.host.env import HostTask
from covey.envs.host.pool import percept_of
from covey.networks.policy import Policy


def rendered_episode(
    task: HostTask, policy: Policy, *, episode: int = 0, greedy: bool = False
) -> Iterator[tuple[UInt8[np.ndarray, "height width 3"], float]]:
    """The picture after the reset and after each step, with the team's return so far."""
    from covey.envs.host.adapter import Adapter  # These need the extra.
    from covey.envs.host.sources import build

    factory, options = pickle.loads(task.env.recipe)
    try:
        env = build(factory, options | {"render_mode": "rgb_array"})
    except InputError:  # A factory that takes no render_mode may have set its own.
        env = build(factory, options)
    with closing(env):
        adapter = Adapter(env, task.spec, task.env.config.image_size)
        record, memory, earned = adapter.reset(episode), policy.initial_memory(), 0.0
        while True:
            yield _picture(env), earned
            if adapter.ended:
                return
            key = None if greedy else jax.random.fold_in(jax.random.key(episode), adapter.steps)
            seen = percept_of(task.spec, record)
            actions, memory = policy.act(
                seen.observation, memory, legal=seen.legal, key=key, reward=seen.previous_reward
            )
            record = adapter.step(np.asarray(actions))
            earned += float(record["team_reward"])


def draw(render: Callable[..., Any], *arguments: Any) -> Any:
    """Call an environment's renderer. Its failure must not cost a report, or a run's result."""
    try:
        return render(*arguments)
    except Exception as error:
        raise InputError(f"env: this environment cannot be drawn: {error!r}") from error


def _picture(env: Any) -> UInt8[np.ndarray, "height width 3"]:
    if np.ndim(picture := draw(env.render)) == 3:
        return np.array(picture)
    raise InputError(
        "env: this environment cannot be drawn. Its factory should take render_mode, and with "
        "'rgb_array' its render() should return an RGB array."
    )
