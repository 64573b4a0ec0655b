"""An exported policy acts as the original does, in a process that has no covey."""

import dataclasses
import importlib
import pickle
import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import toys
from exports import MORE, QUICK, made_up_steps, play_row_by_row
from made_runs import untrained
from toys import close, slow

import covey
from covey.core.rollout import blank_timestep
from covey.deploy import export_interface
from covey.policies.policy import PolicyMemory

PLAYER = """
import pickle, sys
sys.modules["covey"] = sys.modules["equinox"] = None
import jax, numpy as np

played = []
for path, episodes in pickle.load(open("given.pickle", "rb")):
    policy = jax.export.deserialize(bytearray(open(path, "rb").read()))
    act = jax.jit(policy.call)
    for steps in episodes:
        memory = np.zeros((len(steps[0]["begins"]), policy.out_avals[1].shape[1]), np.float32)
        for step in steps:
            if "key" in step:
                step["key"] = jax.random.key(step["key"])
            memory = np.where(step.pop("begins")[:, None], 0, memory)
            actions, memory = act(memory=memory, **step)
            played.append(np.asarray(actions))
pickle.dump(played, open("played.pickle", "wb"))
"""


class Mixed(toys.Ticker):
    """An environment that is never played. Only its spec matters."""

    def __init__(self, actions):
        super().__init__(agents=2)
        parts = {"board": covey.Grid(3, 4, 1, symbols=(5,)), "speed": covey.Vector(2)}
        kinds = {"real": covey.Continuous(2, -3, 3), "multi": covey.MultiDiscrete((3, 2))}
        self.spec = toys.spec(2, parts, kinds[actions])

    def reset(self, key):
        return 0, covey.Step(blank_timestep(self.spec).observation)

    def step(self, key, state, actions):
        return self.reset(key)


def check_in(python, cases):
    given, expected = [], []
    for number, (settings, greedy) in enumerate(cases):
        run = untrained(f"run-{number}", settings)
        policy = run.policy()
        samples = policy.stochastic and not (greedy or run.experiment.eval.greedy)
        episodes = [list(made_up_steps(policy, batch, samples)) for batch in (1, 5)]
        # Acting first leaves a trace with the fused kernels in jit's cache.
        expected += [actions for steps in episodes for actions in play_row_by_row(policy, steps)]
        path = covey.export(run, greedy=greedy)
        loaded = jax.export.deserialize(bytearray(path.read_bytes()))
        assert loaded.platforms == ("cpu", "cuda") and "covey_kernel" not in loaded.mlir_module()
        assert len(np.unique(expected[-6:])) > 1
        given.append((str(path), episodes))
    Path("given.pickle").write_bytes(pickle.dumps(given))
    subprocess.run([python, "-I", "-c", PLAYER], check=True)
    for played, wanted in zip(
        pickle.loads(Path("played.pickle").read_bytes()), expected, strict=True
    ):
        assert (played.shape, played.dtype) == (wanted.shape, wanted.dtype)
        close(played, wanted.squeeze(), 1e-4)


@pytest.mark.parametrize("cases", [QUICK, slow(MORE)])
def test_the_same_actions_at_any_batch_size_without_covey(cases):
    check_in(sys.executable, cases)


@pytest.mark.slow
def test_the_same_actions_where_only_jax_is_installed():
    subprocess.run([sys.executable, "-m", "venv", "fresh"], check=True)
    packages = [f"jax=={jax.__version__}", f"numpy=={np.__version__}", "flatbuffers"]
    subprocess.run(["fresh/bin/pip", "install", "--quiet", "--no-compile", *packages], check=True)
    check_in("fresh/bin/python", QUICK)


def test_a_file_that_forgets_is_not_written(monkeypatch):
    def forgetful(policy, memory, **inputs):
        return export_interface.act_in_batch(policy, memory=0 * memory, **inputs)

    monkeypatch.setattr(importlib.import_module("covey.deploy.export"), "act_in_batch", forgetful)
    with pytest.raises(covey.InputError, match="does not act as the policy does"):
        covey.export(untrained("run", "iql"), "policy.jax")
    assert not Path("policy.jax").exists()


def test_a_memory_of_mixed_types_is_packed_exactly_or_refused():
    memory = PolicyMemory(jnp.ones(1, jnp.bfloat16), jnp.array([257]), jnp.array(False))
    assert export_interface.pack(memory).tolist() == [1, 1, 257]
    with pytest.raises(covey.InputError, match="its memory holds an array of key"):
        export_interface.pack(memory._replace(network=jax.random.key(0)))


class Mortal(Mixed):
    def __init__(self):
        super().__init__("real")
        self.spec = dataclasses.replace(self.spec, actions=covey.Continuous(2, -1e3, 1e3))

    def reset(self, key):
        return 0, covey.Step(blank_timestep(self.spec).observation, alive=jnp.ones(2, bool))


@pytest.mark.slow
def test_a_team_policy_receives_the_alive_mask_as_it_did_in_evaluation():
    run = untrained("run", "mat env.id=py:test_export:Mortal algo.network.scale_actions=false")
    policy = run.policy()
    loaded = jax.export.deserialize(bytearray(covey.export(run, greedy=True).read_bytes()))
    blank = jax.tree.map(lambda x: x[None], blank_timestep(run.spec))
    memory = np.zeros((1, loaded.out_avals[1].shape[1]), np.float32)
    second_agents = []
    for alive in (np.array([[True, True]]), np.array([[False, True]])):
        _, scored = policy.perform(policy.initial_carry(1), blank._replace(alive=alive), None, True)
        actions, _ = loaded.call(observation=blank.observation, memory=memory, alive=alive)
        close(actions[0], scored[0], 1e-3)
        second_agents.append(actions[0, 1])
    assert np.abs(second_agents[0] - second_agents[1]).max() > 1e-2
