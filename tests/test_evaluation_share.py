"""How much evaluation an environment in worker processes gets."""

import json
from pathlib import Path

import numpy as np
import pytest
from test_host_runs import TINY

import covey
from covey.training.allowance import Allowance


def played(episodes, length):
    return {"episode_length": np.full((2, episodes), length)}


def test_checks_get_half_of_the_steps_as_they_accrue_and_the_scores_what_is_left():
    allowance = Allowance(steps=2000, episodes=16)
    allowance.charge(played(1, 50))
    assert allowance.for_check(0.2, needed=False) == 0  # 150 steps would buy 3, which is too few.
    assert allowance.for_check(0.3, needed=False) == 5
    allowance.charge(played(5, 100))
    assert allowance.for_check(0.9, needed=False) == 0
    assert allowance.for_check(0.9, needed=True) == 4
    allowance.charge(played(4, 10))
    assert allowance.for_score() == 7  # (2000 − 590) / 2, at the 100 steps that they have taken.
    allowance.charge(played(4, 1000))
    assert (allowance.for_check(1, needed=True), allowance.for_score()) == (1, 1)
    settled = Allowance(steps=2000, episodes=16, length=50, size=6)
    assert [settled.for_check(done, needed=False) for done in (0.25, 0.3, 1)] == [0, 6, 6]
    assert settled.for_check(0, needed=True) == 6
    ample = Allowance(steps=1e9, episodes=2, length=50)
    assert (ample.for_check(0.1, needed=False), ample.for_score()) == (2, 20)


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
def test_whoever_says_how_much_to_evaluate_gets_that_much(overrides, share):
    for source in ("ppo", "vdn/spread", covey.load_experiment("ppo")):
        assert covey.load_experiment(source, overrides).eval.share == share


def test_a_share_that_a_file_chose_stands():
    Path("mine.yaml").write_text("preset: ppo\neval: {share: 0.5}")
    assert covey.load_experiment("mine.yaml", ["eval.points=3"]).eval.share == 0.5


def test_a_stored_run_has_no_limit():
    assert covey.load_run(Path(__file__).parent / "format-1/gym").experiment.eval.share is None


def test_by_default_evaluation_plays_at_most_a_fifth_as_many_steps_as_training():
    class Told(covey.Monitor):
        def evaluating(self, *, final):
            told.append(final)

    told, settings = [], {"algo": TINY["algo"], "total_steps": 1600, "monitor": Told()}
    run = covey.train("ppo", env="py:host_toys:Tallied", out="run", **settings)
    assert 0.15 * 1600 < Path("steps").stat().st_size - 1600 <= 0.2 * 1600
    rows = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
    steps = [row["step"] for row in rows if "eval/return" in row]
    assert len(steps) > 5
    assert steps[-1] == 1600
    assert told == [False] * (len(steps) + 2) + [True]  # For the episodes' length, and step 0.
    assert run.evaluate()["returns"] == run.result["returns"]
    result = run.result
    again = covey.resume("run").result
    assert [again[k] for k in ("returns", "episodes", "absolute")] == [
        result[k] for k in ("returns", "episodes", "absolute")
    ]
