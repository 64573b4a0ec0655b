"""Runs that earlier versions stored still open, act as they did, and resume.

`format-*/` stand for users' own run folders. `pinned/` holds what commit 362fa81 computed from
those of format 1, and `pinned/format-2/` what commit f0af94f did. `pinned/format-3/` is from the
commit that added it. Those two also have the commands that made their runs. Never make any of them
again: migrate them when they open.
"""

import json
import os
import re
import shutil
import warnings
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import pytest
import safetensors.numpy
from jax.flatten_util import ravel_pytree
from made_runs import STORED
from paths import FIXTURES
from toys import close, same, slow

import covey
from covey.config.loading import commented_yaml, nest, read_yaml, to_yaml, validate
from covey.config.old_defaults import ADDED_TO_Q_LEARNING, old_defaults
from covey.config.registry import ALGORITHMS, find_algorithm
from covey.core.settings import dotted, flatten
from covey.envs.spread import Spread
from covey.maths.arrays import Flat, by_name, fill
from covey.planning.groups import group_algorithm
from covey.runs.identity import policy_ids
from covey.runs.migrations import keep_old_behaviour, upgrade_checkpoint, upgrade_settings
from covey.runs.migrations.experiments import for_old_study

PINNED = FIXTURES / "pinned"
CORRECTED = STORED.with_name("format-1-corrected")
LEAVES = json.loads((PINNED / "leaves.json").read_bytes())

FORMAT_2 = STORED.with_name("format-2")
PINNED_2 = json.loads((PINNED / "format-2/runs.json").read_bytes())
PINNED_3 = json.loads((PINNED / "format-3/runs.json").read_bytes())
LATER_RUNS = {f"format-2/{name}": pinned for name, pinned in PINNED_2.items()}
LATER_RUNS |= {f"format-3/{name}": pinned for name, pinned in PINNED_3.items()}
QUICK_RUNS = ("format-2/pool", "format-2/own-lambda", "format-2/sable", "format-3/varied")


@pytest.mark.filterwarnings("error::UserWarning", "ignore::covey.LearningWarning")
@pytest.mark.parametrize(
    "name", [x if x in ("mappo", "qmix") else slow(x) for x in sorted(os.listdir(STORED))]
)
def test_a_format_1_run_scores_acts_and_takes_its_next_step_as_it_did(name):
    pinned = safetensors.numpy.load_file(PINNED / f"{name}.safetensors")
    run = covey.load_run(shutil.copytree(STORED / name, "run"))
    greedy = run.evaluate(["eval.greedy=true"], best=True)  # Samples now have other keys.
    close(greedy["returns"], json.loads((PINNED / "greedy-returns.json").read_bytes())[name], 1e-3)

    policy, rng, actions = run.policy(), np.random.default_rng(0), []
    memory, shape = policy.initial_memory(), (run.spec.agents, *run.spec.observation.shape)
    for time in range(12):
        seen = rng.normal(size=shape).astype(np.float32)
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
        # The bias of attention's keys has no true gradient, so Adam moves it by rounding errors.
        kept = np.s_[len(weights) // 2 :] if leaf.endswith("key_value/bias") else ...
        close(stepped[leaf][kept], weights[kept].squeeze(), 3e-6)


@pytest.mark.filterwarnings("ignore::covey.LearningWarning")
@pytest.mark.parametrize("name", [x if x in QUICK_RUNS else slow(x) for x in LATER_RUNS])
def test_a_run_of_a_later_format_scores_acts_and_takes_its_next_step_as_it_did(name):
    run = covey.load_run(shutil.copytree(FIXTURES / name, "run"), trust="/own" in name)
    score = run.evaluate()
    close(score["returns"], run.result["returns"], 1e-3)
    for metric, by_seed in run.result["metrics_by_seed"].items():
        close(score["metrics_by_seed"][metric], by_seed, 1e-3)

    policy, rng, actions = run.policy(), np.random.default_rng(0), []
    memory, agents = policy.initial_memory(), run.spec.agents
    for time in range(12):
        seen = jax.tree.map(
            lambda part: rng.normal(size=(agents, *part.shape)).astype(np.float32),
            run.spec.observation,
        )
        waiting = np.arange(agents) != time % agents if run.spec.turns else None
        action, memory = policy.act(seen, memory, key=jax.random.key(time), waiting=waiting)
        actions.append(np.asarray(action).tolist())
    assert actions == LATER_RUNS[name]["actions"]

    before = run.metrics()
    resumed = covey.resume("run", total_steps=72)
    assert resumed.status == "finished" and resumed.metrics()[: len(before)] == before
    assert resumed.policy_ids[0] == LATER_RUNS[name]["policy_id"]
    pinned = safetensors.numpy.load_file(PINNED / f"{name}.safetensors")
    stepped = safetensors.numpy.load_file("run/policies/seed-0/final.safetensors")
    assert stepped.keys() == pinned.keys()
    for leaf, weights in pinned.items():
        close(stepped[leaf], weights.squeeze(), 3e-6)


@pytest.mark.parametrize("name", PINNED_3)
def test_a_format_3_run_keeps_its_identity(name):
    run = covey.load_run(FIXTURES / "format-3" / name)
    assert policy_ids(run.experiment)[0] == PINNED_3[name]["policy_id"]


@pytest.mark.parametrize("name", PINNED_2)
def test_a_format_2_run_opens_with_its_identity_and_no_setting_that_it_never_had(name):
    run = covey.load_run(FORMAT_2 / name, trust=name.startswith("own"))
    stored = read_yaml(run.path / "config.yaml")
    added = ADDED_TO_Q_LEARNING if "mixer" in stored["algo"] else {}
    assert run.runnable().algo.model_dump().keys() == stored["algo"].keys() | nest(added).keys()
    assert run.policy_ids[0] == PINNED_2[name]["policy_id"]


def as_stored(experiment):
    tree = experiment.model_dump()
    tree["algo"] = {
        k: x for k, x in tree["algo"].items() if k not in ("rescale_rewards", "encode_state")
    }
    del tree["env"]["format"]
    return validate(upgrade_settings(tree, {"format": 1, "spec": Spread().spec}))


def load(kind):
    preset, *overrides = kind.split()
    return for_old_study(covey.load_experiment(preset, overrides))


@pytest.mark.parametrize("kind", [slow(x) if "/" in x or ":MPE" in x else x for x in LEAVES])
def test_every_leaf_of_format_1_has_its_place_and_every_moment_its_weight(kind):
    """Each weight holds its own number, and the moments hold the numbers in format 1's order."""
    old = LEAVES[kind].split()
    weights = [name for name in old if name.startswith(("learner/model/", "learner/online/"))]
    arrays = {name: np.full((1, 1, 1), number) for number, name in enumerate(old)}
    for moment in ("mu", "nu"):
        arrays[f"learner/optimiser/{moment}"] = np.concatenate([arrays[x] for x in weights], -1)

    state = jax.eval_shape(covey.Trainer(as_stored(load(kind))).fresh_state, jax.random.key(0), 0)
    names = list(by_name(state))
    reordered = sorted(names, key=lambda name: "" if "/custom/" in name else name[::-1])
    new = upgrade_checkpoint(arrays, {name: np.zeros((1, 1, 1)) for name in reordered})
    moments = {name: new.pop(name) for name in list(new) if re.search("/[mn]u/", name)}
    assert sorted(new) == sorted(name for name in names if not name.endswith(("/mu", "/nu")))
    parts = [name for name, _ in state.learner.optimiser.mu.shapes]
    assert parts == [name.split("/", 2)[2] for name in weights]
    for part, name in zip(parts, weights, strict=True):
        assert (
            moments[f"learner/optimiser/mu/{part}"]
            == moments[f"learner/optimiser/nu/{part}"]
            == new[name]
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", ["unshared", "unshared-pettingzoo", "pictures"])
def test_a_run_whose_state_has_since_been_corrected_acts_as_it_did_and_resumes(name):
    run = covey.load_run(shutil.copytree(CORRECTED / name, "run"), trust=True)
    greedy = run.evaluate(["eval.greedy=true"], best=True)
    close(greedy["returns"], run.result["absolute"]["returns"], 1e-3)
    with warnings.catch_warnings(action="error", category=UserWarning):
        warnings.simplefilter("ignore", covey.LearningWarning)
        resumed = covey.resume("run", total_steps=128)
        covey.train(run.experiment, init_from=CORRECTED / name, out="tuned")
    assert resumed.metrics()[:2] == covey.load_run(CORRECTED / name).metrics()
    assert resumed.status == "finished"


def test_moments_follow_their_weights_when_fields_change_places():
    class Before(NamedTuple):
        a: np.ndarray
        b: np.ndarray

    class After(NamedTuple):
        b: np.ndarray
        a: np.ndarray

    moments = Flat.of(np.array([[1.0, 2, 3]]), Before(np.zeros(2), np.zeros(1)))
    stored = {f"mu/{name}": part for name, part in moments.parts().items()}
    like = Flat.of(np.zeros((1, 3)), After(np.zeros(1), np.zeros(2)))
    close(fill({"mu": like}, stored)["mu"].vector, [3, 1, 2])


def test_policies_keep_the_identities_that_pools_have_stored():
    pinned = json.loads((PINNED / "policy-ids.json").read_bytes())
    settings = json.loads((PINNED / "format-2/settings-of-policy-ids.json").read_bytes())
    for kind, policy_id in pinned.items():
        experiment = validate(upgrade_settings(settings[kind], {"format": 2}, to=2))
        assert policy_ids(experiment)[1] == policy_id, kind


MOVED = {
    "iql": "py:covey.learning.q:QLearning",
    "vdn": "py:covey.algorithms.mixing:VDN",
    "qmix": "py:covey.algorithms.mixing:QMIX",
    "transfqmix": "py:covey.algorithms.mixing:TransfQMix",
    "ppo": "py:covey.learning.ppo:PPO",
    "mat": "py:covey.algorithms.sequence.learner:MAT",
    "sable": "py:covey.algorithms.sequence.learner:Sable",
}


@pytest.mark.parametrize(("algorithm", "old_name"), MOVED.items())
def test_an_algorithm_named_by_its_old_module_is_found_and_keeps_its_policy_id(algorithm, old_name):
    stored = {"env": {}, "algo": {"name": old_name}}
    experiment = validate(upgrade_settings(stored, {"format": 2}, to=2))
    assert find_algorithm(experiment.algo.name) is find_algorithm(algorithm)
    pinned = json.loads((PINNED / "format-2/moved-policy-ids.json").read_bytes())
    assert policy_ids(for_old_study(experiment)) == [pinned[old_name]]


def test_a_run_that_names_an_old_module_opens_without_trust():
    config = Path(shutil.copytree(STORED / "qmix", "run"), "config.yaml")
    config.write_text(config.read_text().replace("name: qmix", f"name: {MOVED['qmix']}"))
    run = covey.load_run("run")
    assert run.runnable().algo.name == f"py:{ALGORITHMS['qmix'][0]}"
    same(jax.tree.leaves(run.policy()), jax.tree.leaves(covey.load_run(STORED / "qmix").policy()))


OLD_BEHAVIOUR = {
    "env.turns": False,
    "env.format": 2,
    "algo.network.scale_actions": False,
    "algo.encode_state": False,
}


@pytest.mark.parametrize("write", [to_yaml, commented_yaml])
def test_settings_for_stored_runs_are_written_only_if_they_differ_from_their_defaults(write):
    path = Path("config.yaml")
    path.write_text(write(covey.load_experiment("mappo")), "utf-8")
    assert not OLD_BEHAVIOUR.keys() & flatten(read_yaml(path)).keys()

    old = covey.load_experiment("mappo", **OLD_BEHAVIOUR)
    path.write_text(write(old), "utf-8")
    assert covey.load_experiment(path) == old


@pytest.mark.parametrize("name", OLD_BEHAVIOUR)
def test_settings_for_stored_runs_are_never_suggested(name):
    with pytest.raises(covey.InputError) as caught:
        covey.load_experiment("mappo", [f"{name}x=1"])
    assert f"'{name}'" not in str(caught.value)


def test_a_config_of_format_2_that_lists_every_setting_still_trains():
    config = FORMAT_2 / "one-agent/config.yaml"
    assert {"env.turns", "algo.network.scale_actions"} <= flatten(read_yaml(config)).keys()
    with warnings.catch_warnings(action="ignore", category=covey.LearningWarning):
        run = covey.train(config, out="run")
    assert run.status == "finished"
    assert not OLD_BEHAVIOUR.keys() & flatten(read_yaml(run.path / "config.yaml")).keys()


def test_a_run_that_starts_from_old_weights_keeps_their_behaviour():
    old = covey.load_experiment("mappo", **OLD_BEHAVIOUR)
    same_env = keep_old_behaviour(covey.load_experiment("mappo"), old)
    assert OLD_BEHAVIOUR.items() <= dict(dotted(same_env)).items()
    other_env = keep_old_behaviour(covey.load_experiment("mappo", ["env.id=lever"]), old)
    assert other_env.env.turns and other_env.env.format == 3
    assert not other_env.algo.encode_state and not other_env.algo.network.scale_actions


def test_only_old_weights_override_the_new_defaults_that_would_not_fit_them():
    old = covey.load_run(STORED / "qmix").experiment
    algo = keep_old_behaviour(covey.load_experiment("qmix"), old).algo
    assert (algo.network.layer_norm, algo.network.grid_channels) == (False, (16, 32, 64))
    assert (algo.standardise_values, algo.mixer.softmax_weights) == (False, False)
    assert (algo.lr, algo.gamma) == (3e-3, None)
    typed = covey.load_experiment(
        "qmix", ["algo.network.layer_norm=true"], init_from="old", init_weights="final"
    )
    algo = keep_old_behaviour(covey.load_experiment(typed), old).algo
    assert algo.network.layer_norm and algo.standardise_values and algo.mixer.softmax_weights
    assert algo.network.grid_channels == (16, 32, 64)
    recent = covey.load_experiment("qmix", ["algo.network.layer_norm=false"])
    assert keep_old_behaviour(covey.load_experiment("qmix"), recent).algo.network.layer_norm


def test_a_group_of_another_family_keeps_the_defaults_that_it_never_stored():
    config = Path(shutil.copytree(FORMAT_2 / "groups", "run"), "config.yaml")
    config.write_text(config.read_text().replace("      name: mappo", "      name: iql"))
    algo = covey.load_run("run").algo("agent")
    assert (algo.name, algo.gamma, algo.lr, algo.batch_size) == ("iql", 0.95, 1e-3, 32)
    assert not algo.network.layer_norm and not algo.standardise_values

    new = covey.load_experiment("ppo", ["groups.agent.algo.name=iql"])
    tuned = keep_old_behaviour(new, covey.load_run("run").experiment)
    assert not group_algorithm(tuned, "agent").standardise_values


def test_a_subclass_keeps_the_defaults_that_are_its_own():
    class Mine(covey.extend.PPOConfig):
        lr: float = 3e-3

    assert "lr" not in old_defaults(Mine) and old_defaults(Mine)["gae_lambda"] == 0.95


def test_a_new_default_gives_a_new_policy_id():
    experiment = covey.load_experiment("ppo")
    assert policy_ids(experiment) != policy_ids(for_old_study(experiment))


def test_a_group_that_asks_for_an_old_default_has_another_policy_id():
    plain = covey.load_experiment("ppo", ["groups.agent.algo.name=iql"])
    changed = covey.load_experiment(plain, ["groups.agent.algo.standardise_values=false"])
    assert policy_ids(plain) != policy_ids(changed)


def test_a_resumed_run_can_go_back_to_its_checkpoint_of_format_1():
    shutil.copytree(STORED / "qmix", "run")
    first = covey.resume("run", total_steps=72)
    assert json.loads(Path("run/run.json").read_bytes())["format"] == 3
    policy = first.policy()
    shutil.rmtree("run/checkpoints/72")
    same(covey.resume("run").policy(), policy)
