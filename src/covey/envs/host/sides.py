"""Which of a PettingZoo environment's agents belong together, and whether they are opposed.

Its interface says neither. Names and spaces give the sides, and random play shows the rest.
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from covey.core.groups import groups_by_name
from covey.core.spec import Continuous, EnvSpec
from covey.envs.host.adapter import Adapter

TRIAL_STEPS, TRIAL_SECONDS = 1000, 30
ENOUGH_ALIKE = 10
"""After this many equal rewards, the agents are taken for a team."""


def with_sides(spec: EnvSpec, adapter: Adapter) -> EnvSpec:
    env, agents = adapter.env, list(adapter.seats)
    kinds = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
    spec = replace(spec, groups=groups_by_name(agents, kinds))
    # covey's other wrappers declare all that they know. A crowd that is all alike is a team.
    unknown = spec.turns or not hasattr(env, "declared")
    doubtful = spec.agents == 2 or spec.groups or (spec.turns and spec.agents > 1)
    if adapter.reading.finds_sides and unknown and doubtful and _opposed(spec, adapter):
        return replace(spec, team_reward=None)
    return spec


def _opposed(spec: EnvSpec, adapter: Adapter) -> bool:
    """One side gains as another loses; or they take turns, and are never paid alike.

    A teammate's penalty is no sign of that. So among those who move together, two who are alike
    must lose just what the other gains, and sides' rewards must tend to go opposite ways.
    """
    sides = list(map(list, spec.groups.values())) if spec.groups else range(spec.agents)
    alike, contrary, seen = 0, False, []
    with suppress(Exception):  # Training will meet any fault again, and can say where.
        for reward in _random_rewards(adapter):
            seen.append(means := np.array([reward[seats].mean() for seats in sides]))
            contrary |= means.min() < 0 < means.max()
            if contrary and (spec.turns or (not spec.groups and means.any() and not means.sum())):
                return True
            if (alike := alike + bool(means.min() == means.max() != 0)) == ENOUGH_ALIKE:
                break
    if spec.groups and contrary:
        paid = np.array(seen)
        against = np.cov(paid.T) < -0.1 * np.outer(paid.std(0), paid.std(0))
        return bool(against.any() or not paid.sum(1).any())
    return spec.turns and not alike


def _random_rewards(adapter: Adapter) -> Iterator[Float[np.ndarray, " agent"]]:
    random, actions = np.random.default_rng(0), adapter.spec.actions
    adapter.spec = replace(adapter.spec, horizon=adapter.spec.horizon or TRIAL_STEPS)
    record, began = adapter.reset(0), time.monotonic()
    for step in range(TRIAL_STEPS):
        if isinstance(actions, Continuous):
            chosen = actions.stretch(random.uniform(-1, 1, record["action"].shape))
        else:
            chosen = (random.random(record["legal"].shape) * record["legal"]).argmax(-1)
        yield adapter.step(chosen)["reward"]
        if time.monotonic() > began + TRIAL_SECONDS:
            return
        if adapter.ended:
            adapter.reset(step + 1)
