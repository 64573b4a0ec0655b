"""Saying why a run is not learning, and the baselines and metrics that it goes by."""

import dataclasses
import math
import warnings

import jax.numpy as jnp
import numpy as np
import pytest
import toys

import covey
from covey.evaluation.baselines import Baselines
from covey.maths.averages import explained_variance
from covey.planning.plan import read_plan
from covey.runs.folder import RunFolder
from covey.training.diagnosis import Diagnosis

RANDOM = Baselines(100, {"return": -80.0}, {"return": 20.0}, {})


def diagnosed(settings, *rows, baselines=RANDOM, spec=None):
    """Each row is a tenth of the run, with rewards from −4 to −1 unless it says otherwise."""
    preset, *overrides = settings.split()
    experiment = covey.load_experiment(preset, overrides, total_steps=1000)
    spec = spec or toys.spec()
    experiment = experiment.model_copy(update={"algo": experiment.algo.with_defaults(spec)})
    diagnosis = Diagnosis(read_plan(experiment), spec, baselines)
    usual = {"seed": 0, "lowest_reward": -4, "highest_reward": -1, "train/episodes": 100}
    for number, row in enumerate(rows, 1):
        diagnosis.read([usual | {"step": 100 * number} | row])
    return diagnosis


def test_explained_variance_by_hand_takes_each_agent_about_its_own_mean():
    target = jnp.array([[1.0, 100], [3, 104], [jnp.nan, 102]])
    value = jnp.array([[1.0, 0], [2, 0], [0, 0]])
    total, weight = explained_variance(value, target, jnp.isfinite(target))
    assert (weight, total) == (2 + 8, 10 - (0.5 + 8))


@pytest.mark.parametrize(
    ("settings", "row", "warned"),
    [
        ("qmix algo.gamma=.9", {"q_mean": -79}, False),  # The rewards allow −40 to 0.
        ("qmix algo.gamma=.9", {"q_mean": -81}, True),
        ("qmix algo.gamma=.9", {"q_mean": 41}, True),
        ("qmix algo.gamma=.9 algo.reward_scale=10", {"q_mean": -700}, False),
        ("qmix algo.gamma=.9", {"q_mean": -70, "reward_rescale": 0.5}, True),
        ("ppo algo.gamma=.9", {"value_mean": 90}, True),
        ("ppo algo.gamma=.9", {"value_mean": 90, "intrinsic_reward": 9}, False),
        ("isac algo.gamma=.9", {"q_mean": 90, "temperature": 3, "entropy": 3}, False),
        ("iql", {"q_mean": 3, "lowest_reward": 0, "highest_reward": 0}, False),
    ],
)
def test_values_are_compared_with_the_rewards_in_their_own_units(settings, row, warned):
    assert list(diagnosed(settings, row).findings) == ["values"] * warned


def test_entropy_may_collapse_late_or_once_the_task_is_being_learned():
    lost, won = ({"entropy": 0.01, "train/return": score} for score in (-78, -60))
    assert "algo.entropy_weight" in str(diagnosed("ppo", lost).findings["entropy"])
    assert not diagnosed("ppo", won).findings and not diagnosed("ppo", {}, {}, lost).findings
    assert not diagnosed("ppo", lost | {"entropy": 0.3}).findings
    assert not diagnosed("ppo", lost, baselines=None).findings


def test_one_reward_is_enough_and_a_constant_one_teaches_if_episodes_vary():
    def rows(reward, *lengths):
        same = {"lowest_reward": reward, "highest_reward": reward}
        return [same | {"train/episode_length": length} for length in lengths]

    assert "algo.epsilon_decay" in str(diagnosed("iql", *rows(0, 5, 6, 7)).findings["reward"])
    assert not diagnosed("iql", *rows(0, 5, 6)).findings
    assert not diagnosed("iql", {}, *rows(0, 5, 6, 7)).findings
    assert not diagnosed("ppo", *rows(1, 20, 25, 30)).findings
    assert "other than -1 " in str(diagnosed("ppo", *rows(-1, 200, 200, 200)).findings["reward"])
    assert not diagnosed("ppo", *rows(1, None, None, None)).findings  # None has ended yet.
    costs = [row | {"lowest_reward": -3} for row in rows(-1, 9, 9, 9)]  # The team's is their sum.
    for rule, warned in {"sum": True, "shared": False}.items():
        spec = dataclasses.replace(toys.spec(3), team_reward=rule)
        assert ("reward" in diagnosed("ppo", *costs, spec=spec).findings) == warned


def test_a_final_score_must_be_two_standard_errors_ahead_in_the_right_direction():
    result = {"returns": [-74, -75, None, -90], "metrics_by_seed": {}, "episodes": 100, "steps": 9}
    assert [x.seeds for x in diagnosed("ppo").conclude(result)] == [[1, 3]]  # The line is −74.3.
    assert [x.seeds for x in diagnosed("ppo eval.mode=min").conclude(result)] == [[0, 1]]
    assert not diagnosed("ppo", baselines=RANDOM._replace(episodes=2)).conclude(result)


def test_a_low_final_score_is_described_relative_to_random_play():
    def text(*returns):
        random = Baselines(8, {"return": 0.03}, {"return": 0.2}, {})
        result = {"returns": returns, "metrics_by_seed": {}, "episodes": 8, "steps": 9}
        (finding,) = diagnosed("ppo", baselines=random).conclude(result)
        return finding.text.partition(". Try")[0].removeprefix("the final return is ")

    close = "too close to random play's 0.03 to rule out luck (seed 0 has 0.125)"
    assert text(0.125) == close
    assert text(9, -31234.5) == "no better than random play's 0.03 (seed 1 has -31234)"
    assert text(0.125, 0) == f"no better than random play's 0.03 (seed 1 has 0), or {close}"


def test_a_run_judged_by_its_episodes_length_is_compared_with_random_plays():
    random = Baselines(100, {"episode_length": 20.0}, {"episode_length": 5.0}, {})
    diagnosis = diagnosed("ppo eval.metric=episode_length eval.mode=min", baselines=random)
    result = {"returns": [0, 0], "episode_lengths": [5, 30], "episodes": 100, "steps": 9}
    assert [x.seeds for x in diagnosis.conclude(result)] == [[1]]


def test_a_problem_is_reported_once_and_later_seeds_join_it():
    diagnosis = diagnosed("qmix", {"q_mean": 1e9, "seed": 2})
    row = {"step": 200, "seed": 0, "lowest_reward": 0, "highest_reward": 1, "q_mean": 1e9}
    assert diagnosis.read([row, {"step": 200, "seed": 1, "failed": True}]) == []
    assert str(diagnosis.findings["values"]).startswith("Seeds 0, 2, at step 100: ")


@pytest.mark.slow
def test_diverging_values_are_named_before_any_nan_and_not_again_on_a_resume():
    wild = ["algo.gamma=1", "algo.lr=0.05", "algo.target_period=1", "algo.warmup_steps=500"]
    small = {"total_steps": 8000, "shards": 1, "eval": {"points": 1, "episodes": 64}}
    with pytest.warns(covey.LearningWarning) as caught:
        run = covey.train("qmix", [*wild, "algo.network.memory=none"], out="run", **small)
    values, score = (str(x.message) for x in caught if x.category is covey.LearningWarning)
    assert all(f"algo.{name}" in values for name in ("gamma", "lr", "target_period"))
    assert "no better than random" in score
    baselines = RunFolder(run.path).read_baselines()
    error = baselines.deviation["return"] / math.sqrt(baselines.episodes)
    assert baselines.random["return"] == pytest.approx(-79, abs=4 * error)
    assert baselines.untrained["return"][0] < -100  # It is greedy, and so flies off.
    assert all(row["explained_variance"] <= 1 for row in run.metrics() if "loss" in row)
    with warnings.catch_warnings(record=True, action="always") as caught:
        covey.resume(run, total_steps=8500)
    assert not any("diverging" in str(x.message) for x in caught)
    assert RunFolder(run.path).read_baselines() == baselines


def test_each_head_has_an_entropy():
    from covey.core.rollout import blank_timestep
    from covey.policies.policy import head_entropy

    timestep = blank_timestep(toys.spec(agents=1, actions=covey.MultiDiscrete((2, 4))))
    found = head_entropy({"scores": jnp.zeros((1, 2, 4))}, timestep)["head_entropy"]
    np.testing.assert_allclose(found.value, np.log([2, 4]), rtol=1e-6)
