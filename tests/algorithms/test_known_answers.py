"""Whole runs on tiny tasks whose answers are known."""

import sys

import numpy as np
import pytest
import toys
from paths import ROOT
from toys import close, slow

import covey

BRIEF = {"shards": 1, "eval": {"points": 1}, "log": {"points": 1}}
SMALL = {"layers": [32], "memory_width": 32}


def learn(preset, task, steps, *overrides, network=None, **algo):
    algo = {"network": SMALL | (network or {})} | algo
    return covey.train(preset, overrides, env=task, total_steps=steps, algo=algo, **BRIEF)


@pytest.mark.parametrize(("preset", "expected"), [("qmix", 8), ("vdn", 7)])
def test_the_two_step_game(preset, expected):
    settings = {"epsilon_end": 1.0, "td_lambda": 0, "lr": 5e-3, "replay": {"window": 8}}
    run = learn(preset, toys.TwoStep(), 1e5, network={"memory": "none"}, **settings)
    assert run.result["return"] == expected


@pytest.mark.parametrize(
    ("preset", "memory", "settings"),
    [
        ("iql", "gru", {"replay": {"kind": "episodes"}}),
        ("vdn", "lstm", {"replay": {"window": 6, "burn_in": 2}, "target_tau": 0.9}),
        ("vdn", "mingru", {"replay": {"kind": "none"}, "target_network": False, "batch_size": 16}),
        ("iql", "none", {}),
        slow("ppo", "gru", {}),
        slow("ppo", "none", {}),
    ],
)  # fmt: skip
def test_recall_is_solved_with_memory_and_not_without(preset, memory, settings):
    run = learn(preset, toys.Recall(), 4e4, network={"memory": memory}, lr=3e-3, **settings)
    close(run.result["return"], 0.5 if memory == "none" else 1, 0.03)


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["iql", "vdn", "qmix", "ppo", "mappo"])
def test_general_presets_learn_a_new_task_untuned(preset, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, str(ROOT / "examples")])
    run = covey.train(preset, ["env.id=py:own_environment:make"], total_steps=5e4, **BRIEF)
    assert run.result["metrics"]["won"] > 0.95


@pytest.mark.slow
@pytest.mark.parametrize(
    ("preset", "kind", "offset", "scale"),
    [("qmix", "multi", 5e3, 100), slow("iql", "multi", 0, 1e-3), ("mappo", "multi", 5e3, 100),
     ("ppo", "continuous", 0, 1)],
)  # fmt: skip
def test_any_kind_of_action_and_any_scale_of_observation(preset, kind, offset, scale):
    task, network = toys.Match(offset, scale, kind), {"memory": "none", "shared": False}
    run = learn(preset, task, 4e4, "eval.greedy=true", network=network, lr=5e-3)
    assert run.result["return"] > 1.9


@pytest.mark.slow
@pytest.mark.parametrize("preset", [slow("iql"), "qmix", slow("mappo")])
def test_an_agent_with_fewer_actions_never_takes_the_others(preset):
    run = learn(
        preset,
        toys.Unequal(),
        4e4,
        "eval.greedy=true",
        network={"memory": "none"},
        lr=5e-3,
        gamma=0.5,
    )
    assert run.metrics()[0]["train/illegal/mean"] == 0
    close(run.result["return"], 4 * (2 + 4), 0.02)


@pytest.mark.parametrize("standardise", [True, slow(False)])
def test_a_value_of_ten_is_learned_through_time_limits_and_reward_scaling(standardise):
    class Blind(toys.Ticker):
        def step(self, key, time, actions):
            time, step = super().step(key, time, actions)
            return time, step._replace(observation=0 * step.observation)

    settings = {"gamma": 0.8, "reward_scale": 2, "lr": 0.1, "target_period": 5, "epsilon_end": 1}
    run = learn(
        "iql", Blind(3), 6e4, network=toys.LINEAR, standardise_values=standardise, **settings
    )
    if standardise:
        close(run.metrics()[-1]["q_mean"], 10, 0.01)
    else:
        close(run.policy().network.body.heads["scores"].layers[0].bias, [10, 10], 0.01)
    assert run.result["return"] == 3


@pytest.mark.slow
def test_the_second_episode_is_better_only_when_memory_lasts_for_the_trial():
    def returns(memory):
        run = learn(
            "ppo",
            toys.Bandit(),
            6e4,
            "env.episodes_per_trial=2",
            network={"memory": memory},
            lr=3e-3,
        )
        return np.array([run.result["metrics"][f"return_episode_{i}"] for i in (1, 2)])

    close(returns("gru"), [0.5, 1], 0.04)
    close(returns("py:toys:forgetful"), [0.5, 0.5], 0.04)
