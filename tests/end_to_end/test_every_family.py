"""One task of each family in each suite passes `covey check` and takes a gradient step.

Or else covey says why not. `pytest -m slow -s` prints the counts of docs/results.md.
"""

import importlib
import re

import gymnasium
import jax
import numpy as np
import pettingzoo
import pytest

import covey

STEP = "total_steps=8 eval.points=1 eval.episodes=1 env.max_steps=4 shards=1 env.host.workers=1"
SMALL = {"num_envs": 2, "rollout_steps": 4, "epochs": 1, "minibatches": 1}
SMALL |= {"network": {"layers": [8], "memory": "none", "encoder": "flat"}}


def one_of_each(names, family):
    return list({family(name): name for name in reversed(list(names))}.values())


def gym_families(package):
    importlib.import_module(package)
    specs = {k: x for k, x in gymnasium.registry.items() if package in str(x.entry_point)}

    def family(name):
        if package in ("lbforaging", "rware"):  # One class, whose ids differ in words and sizes.
            return re.sub(r"\d+|tiny|small|medium|large", "", name)
        return re.sub("Easy|Medium|Hard", "", str(specs[name].entry_point))

    return [f"gym:{package}:{name}" for name in one_of_each(specs, family)]


def gymnax_families():
    from covey.envs.suites import gymnax

    # This one downloads its pictures.
    return [f"gymnax:{name}" for name in gymnax.names() if "MNIST" not in name]


def jaxmarl_families():
    from covey.envs.suites.jaxmarl_base import jaxmarl

    def family(name):
        kinds = {
            "SMAX": "SMAX",
            "Robotarium": "Robotarium",
            "facmac": "facmac",
            "Brax": r"\d[x|]\d",
        }
        return next((kind for kind, pattern in kinds.items() if re.search(pattern, name)), name)

    names = one_of_each(jaxmarl.registered_envs, family)
    return ["smax:3m" if "SMAX" in name else f"jaxmarl:{name}" for name in names]


def pettingzoo_families():
    importlib.import_module("mpe2")
    return [f"pettingzoo:{name}" for name in pettingzoo.parallel_registry]


def take_a_step(name, number):
    shrunk = ["env.host.image_size=32"] * name.startswith("pettingzoo")
    found = covey.check(name, shrunk, seconds=0)
    assert found["steps_per_second"] > 0
    run = covey.train(
        "ppo", [f"env.id={name}", *STEP.split(), *shrunk], algo=SMALL, out=str(number)
    )
    norms = [x for key, x in run.metrics()[-1].items() if key.endswith("grad_norm")]  # By group.
    assert 0 < sum(norms) < np.inf


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "suite", ["lbforaging", "rware", "minigrid", "popgym", "gymnax", "jaxmarl", "pettingzoo"]
)
def test_nine_families_in_ten_train(suite):
    listing = globals().get(f"{suite}_families", lambda: gym_families(suite))
    names, refused = listing(), {}
    for number, name in enumerate(names):
        try:
            take_a_step(name, number)
        except (covey.InputError, covey.EnvError) as error:
            refused[name] = str(error).splitlines()[-1]
        jax.clear_caches()
    print(f"\n{suite}: {len(names) - len(refused)} of {len(names)}", *refused.items(), sep="\n")
    assert len(refused) <= len(names) / 10
