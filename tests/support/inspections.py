"""Inspecting a Python environment as training would."""

from functools import partial

from covey.envs.python.adapter_options import AdapterOptions
from covey.envs.python.inspection import try_out
from covey.envs.python.making import build

TINY = {
    "total_steps": 32,
    "shards": 1,
    "algo": {"num_envs": 2, "rollout_steps": 8, "minibatches": 1, "epochs": 1},
    "eval": {"points": 1, "episodes": 2},
}
TINY["algo"]["network"] = {"layers": [4], "memory": "none"}


def tried(factory, **settings):
    """The spec and the facts, as a trial copy finds them."""
    make = partial(build, factory, {}, reading := AdapterOptions(**settings))
    return try_out(make(), reading, make)


def sides(factory, **settings):
    spec, facts = tried(factory, **settings)
    return (spec.team_reward or "opposed") if facts.sides_known else "unknown"
