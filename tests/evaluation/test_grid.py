"""`covey eval --grid`: one run's scores over changed settings."""

import json
from pathlib import Path

import pytest
from commands import covey as command
from varied_envs import TINY_PPO

import covey
from covey.analysis.grid import describe_grid
from covey.evaluation.evaluator import Evaluator

pytestmark = pytest.mark.filterwarnings("ignore::covey.LearningWarning")
GRID = {"env.options.wage": [2, -1.5], "env.options.length": [1, 4]}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    out = tmp_path_factory.mktemp("grid") / "run"
    return covey.train("ppo", TINY_PPO, env="py:varied_envs:Wage", total_steps=16, seeds=2, out=out)


def test_each_row_has_its_settings_and_its_score(run):
    result = run.evaluate_grid(GRID, episodes=3)
    assert [row["returns"] for row in result["rows"]] == [[2, 2], [8, 8], [-1.5, -1.5], [-6, -6]]
    last = result["rows"][-1]
    assert last["settings"] == {"env.options.wage": -1.5, "env.options.length": 4}
    assert last["episodes"] == 3
    assert describe_grid(result).splitlines()[-1].split() == [
        "-1.5",
        "4",
        "-6",
        "±",
        "0",
        "4",
        "±",
        "0",
        "3",
    ]
    picture = covey.plot_grid(result, "grid.svg").read_text()
    assert "length=4" in picture and "env.options.wage" in picture


@pytest.mark.parametrize(
    ("grid", "message"),
    [
        ({"env.options.agents": [1, 2]}, "trained with agents 1"),
        ({"env.options.wag": [1]}, "env.options.wag: unknown"),
        ({"algo.lr": [0.1]}, "algo.lr: an evaluation can only change"),
        ({"env.options.wage": []}, "env.options.wage: a grid needs a list"),
    ],
)
def test_a_mistake_in_any_point_is_found_before_anything_is_played(run, grid, message, monkeypatch):
    monkeypatch.delattr(Evaluator, "score")
    with pytest.raises(covey.InputError, match=message):
        run.evaluate_grid(grid)


@pytest.mark.slow
def test_the_command_prints_rows_and_draws_them(run):
    out, _ = command("eval", run.path, "--grid", "env.options.wage=1,2", "--json", "--trust")
    result = json.loads(out)
    assert [row["return"] for row in result["rows"]] == [3, 6]
    assert Path(result["plot"]).stat().st_size > 5000
    assert "--out" in command("eval", run.path, "--out", "a.png", "--trust", code=2)[1]
