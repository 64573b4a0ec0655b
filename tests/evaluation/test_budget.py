"""The evaluation budget of a Python environment."""

import json
from pathlib import Path

import gymnasium
import jax
import numpy as np
import pytest
from paths import FIXTURES
from python_runs import TINY

import covey
from covey.evaluation.budget import EvaluationBudget
from covey.evaluation.summary import summarise
from covey.rollouts.keys import FINAL_EVALUATION, PERIODIC_EVALUATION, EpisodeKey


def played(*lengths):
    """Return the statistics of episodes of these lengths, with a row for each seed."""
    width = max(map(len, lengths))
    padded = [[*own, *[0] * (width - len(own))] for own in lengths]
    return {"episode_length": np.ma.masked_equal(padded, 0)}


def test_periodic_evaluations_get_half_of_the_steps_and_the_final_ones_the_rest():
    budget = EvaluationBudget(steps=4000, episodes=16, seeds=1)
    budget.charge(played([50]))
    assert budget.for_periodic(0.1, needed=False) == [0]  # 150 steps would buy 3, which is too few.
    assert budget.for_periodic(0.15, needed=False) == [5]
    budget.charge(played([100] * 5))
    assert budget.for_periodic(0.45, needed=False) == [0]
    assert budget.for_periodic(0.45, needed=True) == [4]
    budget.charge(played([10] * 4))
    assert budget.for_final() == [17]  # (4000 − 590) / 2, at the 100 steps that they have taken.
    settled = EvaluationBudget(steps=2000, episodes=16, seeds=1, length=50, size=6)
    assert [settled.for_periodic(done, needed=False) for done in (0.25, 0.3, 1)] == [[0], [6], [6]]
    assert settled.for_periodic(0, needed=True) == [6]
    ample = EvaluationBudget(steps=1e9, episodes=2, seeds=1, length=50)
    assert (ample.for_periodic(0.1, needed=False), ample.for_final()) == ([2], [20])


def test_each_seed_pays_for_its_own_episodes_and_gets_a_floor():
    budget = EvaluationBudget(steps=2000, episodes=16, seeds=2)
    budget.charge(played([10, 10], [1000]))
    assert budget.for_baselines().tolist() == [10, 0]
    assert budget.for_periodic(0.1, needed=False).tolist() == [8, 0]
    assert budget.for_periodic(0.1, needed=True).tolist() == [8, 4]
    assert budget.for_final().tolist() == [99, 10]
    again = EvaluationBudget(steps=2000, episodes=16, seeds=2, **budget.record())
    assert again.for_final().tolist() == [99, 10]


def test_each_seat_is_played_equally_often():
    budget = EvaluationBudget(steps=2000, episodes=16, seeds=2, multiple=3, length=[130, 1000])
    assert budget.for_periodic(1, needed=True).tolist() == [6, 6]
    assert budget.for_final().tolist() == [12, 12]


def test_a_run_of_format_2_keeps_its_one_budget():
    record = {"spent": 50.0, "length": 50.0, "size": 0.0}
    budget = EvaluationBudget(steps=2000, episodes=16, seeds=2, pooled=True, **record)
    budget.charge(played([20] * 5, [180] * 5))
    assert budget.for_periodic(0.9, needed=True).tolist() == [4, 4]
    assert budget.for_final().tolist() == [7, 7]  # (2000 − 550) / 2 / 100
    budget.charge(played([1000] * 4, [1000] * 4))
    assert [*budget.for_periodic(1, needed=True), *budget.for_final()] == [1, 1, 1, 1]


def test_a_summary_leaves_out_what_a_seed_did_not_play():
    stats = played([2, 4, 6], [10])
    stats |= {
        "return": stats["episode_length"],
        "agent_returns": stats["episode_length"][..., None],
    }
    summary = summarise(stats)
    assert (summary["returns"], summary["return"], summary["agent_returns"]) == ([4, 10], 7, [7])
    assert (summary["episodes"], summary["episodes_by_seed"]) == (1, [3, 1])


def test_no_two_seeds_share_an_episode():
    for stream in (PERIODIC_EVALUATION, FINAL_EVALUATION):
        draw = EpisodeKey(0, stream, 0)
        keys = [jax.random.key_data(draw.episode_keys(seed, np.arange(16))[0]) for seed in range(3)]
        assert len(np.unique(np.concatenate(keys), axis=0)) == 48
        assert len(set(draw.env_seeds(3, 16))) == 48


class Stubborn(gymnasium.Env):
    """An episode goes on while the agent takes action 1, and each step pays at random."""

    observation_space = gymnasium.spaces.Box(0, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.ones(1, np.float32), {}

    def step(self, action):
        return np.ones(1, np.float32), self.np_random.normal(), bool(action == 0), False, {}


@pytest.mark.slow
def test_a_seeds_evaluations_do_not_depend_on_the_other_seeds():
    overrides = ["env.id=py:test_budget:Stubborn", "env.max_steps=20", "shards=1"]
    overrides += ["algo.num_envs=4", "algo.rollout_steps=8", "algo.network.memory=none"]
    overrides += ["algo.lr=1e-9", "eval.greedy=true", "total_steps=3200"]
    alone = covey.train("ppo", overrides, out="alone")
    many = covey.train("ppo", overrides, seeds=4, out="many")

    def checks(run, seed):
        return [(x["step"], x["eval/return"]) for x in run.metrics(seed) if "eval/return" in x]

    assert checks(many, 0) == checks(alone, 0)
    assert many.result["returns"][0] == alone.result["return"]
    lengths = many.result["episode_lengths"]
    assert set(lengths) == {1, 20}  # An untrained greedy policy always stops, or never does.
    for length, episodes in zip(lengths, many.result["episodes_by_seed"], strict=True):
        assert episodes == 10 if length == 20 else episodes > 10  # 640 steps buy few long ones.
    assert len(checks(many, lengths.index(1))) > len(checks(many, lengths.index(20)))
    assert len(set(many.result["returns"])) == 4
    assert many.failed_seeds == []
    result = many.result
    assert many.evaluate()["returns"] == result["returns"]
    assert covey.resume("many").result["returns"] == result["returns"]


@pytest.mark.parametrize(
    ("overrides", "share"),
    [
        ([], 0.2),
        (["env.id=gym:CartPole-v1", "eval.greedy=true"], 0.2),
        (["eval.points=3"], None),
        (["env.id=gym:CartPole-v1", "eval.episodes=3"], None),
        (["eval.episodes=3", "eval.share=0.5"], 0.5),
    ],
)
def test_setting_points_or_episodes_lifts_the_budget(overrides, share):
    for source in ("ppo", "vdn/spread", covey.load_experiment("ppo")):
        assert covey.load_experiment(source, overrides).eval.share == share


def test_a_share_set_in_a_file_is_kept():
    Path("mine.yaml").write_text("preset: ppo\neval: {share: 0.5}")
    assert covey.load_experiment("mine.yaml", ["eval.points=3"]).eval.share == 0.5


def test_a_stored_run_has_no_limit():
    assert covey.load_run(FIXTURES / "format-1/gym").experiment.eval.share is None


@pytest.mark.slow
def test_by_default_evaluation_plays_at_most_a_fifth_as_many_steps_as_training():
    class Told(covey.Monitor):
        def evaluating(self, *, final):
            reported.append(final)

    reported, settings = [], {"algo": TINY["algo"], "total_steps": 1600, "monitor": Told()}
    run = covey.train("ppo", env="py:python_toys:Tallied", out="run", **settings)
    assert 0.15 * 1600 < Path("steps").stat().st_size - 1600 <= 0.2 * 1600
    rows = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    steps = [row["step"] for row in rows if "eval/return" in row]
    assert len(steps) > 5
    assert steps[-1] == 1600
    assert reported == [False] * (len(steps) + 2) + [True]  # For the episodes' length, and step 0.
    assert run.evaluate()["returns"] == run.result["returns"]
    result = run.result
    again = covey.resume("run").result
    assert [again[k] for k in ("returns", "episodes", "absolute")] == [
        result[k] for k in ("returns", "episodes", "absolute")
    ]
