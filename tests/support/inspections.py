"""Inspecting a Python environment as training would."""

from functools import partial

from covey.envs.python.inspection import inspect_env
from covey.envs.python.making import build
from covey.envs.python.protocol import AdapterOptions

TINY = {
    "total_steps": 32,
    "shards": 1,
    "algo": {"num_envs": 2, "rollout_steps": 8, "minibatches": 1, "epochs": 1},
    "eval": {"points": 1, "episodes": 2},
}
TINY["algo"]["network"] = {"layers": [4], "memory": "none"}


def inspected(factory, **settings):
    """Return the spec and the inspection's report."""
    options = AdapterOptions(**settings)
    make = partial(build, factory, {}, options)
    return inspect_env(make(), options, make)


def detected_team_reward(factory, **settings):
    """Return the team reward that the inspection finds, or "opposed", or "unknown"."""
    spec, report = inspected(factory, **settings)
    return (spec.team_reward or "opposed") if report.team_reward_known else "unknown"
