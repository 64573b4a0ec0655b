"""What released versions stored, and what they made of it.

`format-1/` stands for users' own run folders, and `pinned/` holds what commit 362fa81 computed.
Never make either again: migrate them when they open.
"""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import safetensors.numpy
from jax.flatten_util import ravel_pytree
from made_runs import STORED
from toys import close, same

import covey

PINNED = Path(__file__).parent / "pinned"
LEAVES = json.loads((PINNED / "leaves.json").read_bytes())


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", sorted(path.name for path in STORED.iterdir()))
def test_a_format_1_run_scores_acts_and_takes_its_next_step_as_it_did(name):
    pinned = safetensors.numpy.load_file(PINNED / f"{name}.safetensors")
    run = covey.load_run(shutil.copytree(STORED / name, "run"))
    close(run.evaluate(best=True)["returns"], run.result["absolute"]["returns"], 1e-3)

    policy, chance, actions = run.policy(), np.random.default_rng(0), []
    memory, shape = policy.initial_memory(), (run.spec.agents, *run.spec.observation.shape)
    for time in range(12):
        seen = chance.normal(size=shape).astype(np.float32)
        action, memory = policy.act(seen, memory, key=jax.random.key(time))
        actions.append(action)
    same(np.array(actions), pinned.pop("actions"))
    close(ravel_pytree(memory.network)[0], pinned.pop("memory"))

    before = run.metrics()
    resumed = covey.resume("run", total_steps=64 + run.experiment.algo.rollout_size)
    assert resumed.status == "finished" and resumed.metrics()[: len(before)] == before
    stepped = safetensors.numpy.load_file("run/policies/seed-0/final.safetensors")
    assert stepped.keys() == pinned.keys()
    for leaf, weights in pinned.items():  # The step itself is about 1e-4.
        close(stepped[leaf], weights.squeeze(), 3e-6)
