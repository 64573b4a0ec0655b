"""Policies to export, and steps to play them on."""

import jax
import numpy as np

from covey.core.rollout import blank_timestep

MIXED = "env.id=py:test_export:Mixed env.options.actions"
PAST = "algo.network.previous_action=true algo.network.previous_reward=true"
QUICK = [
    ("qmix", None),
    (f"ppo {MIXED}=real {PAST} algo.network.memory=lstm algo.network.shared=false", False),
]
MORE = [
    ("transfqmix", None),
    (f"mappo {MIXED}=multi {PAST} algo.network.memory=mingru algo.network.memory_layers=2", None),
    ("ppo algo.network.memory=none eval.greedy=true", None),
    ("ppo algo.network.memory=py:toys:forgetful algo.network.layer_norm=true", True),
]


def made_up_steps(policy, batch, samples):
    """Yield random inputs for six steps. The first row's episode begins again on the fourth."""
    rng = np.random.default_rng(batch)
    template = blank_timestep(policy.spec)

    def random_like(x):
        return rng.uniform(0, 5, (batch, *x.shape)).astype(x.dtype)

    for time in range(6):
        begins = (time == 0) | ((time == 3) & (np.arange(batch) == 0))
        step = {"observation": jax.tree.map(random_like, template.observation), "begins": begins}
        if template.legal is not None:
            step["legal"] = rng.random((batch, *template.legal.shape)) < 0.6
            step["legal"][..., 1] = True
        if policy.reads_reward:
            step["reward"] = random_like(template.previous_reward) * ~begins[:, None]
        yield step | ({"key": time} if samples else {})


def play_row_by_row(policy, steps):
    memories = {}
    for step in map(dict, steps):
        begins = step.pop("begins")
        actions = []
        if "key" in step:
            step["key"] = jax.random.split(jax.random.key(step["key"]), len(begins))
        for row, first in enumerate(begins):
            memory = policy.initial_memory() if first else memories[row]
            inputs = jax.tree.map(lambda x, row=row: x[row], step)
            action, memories[row] = policy.act(memory=memory, **inputs)
            actions.append(action)
        yield np.stack(actions)
