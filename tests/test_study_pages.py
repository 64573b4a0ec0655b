"""The commands and code of the docs, run as they are written."""

import json
import re
import shlex
from pathlib import Path

import pytest
from test_command import covey

from covey import load_run
from covey.studies.space import parse_space

pytestmark = pytest.mark.slow


def blocks(page, language):
    text = (Path(__file__).parents[1] / "docs" / page).read_text("utf-8")
    return "".join(re.findall(rf"```{language}\n(.*?)```", text, re.S))


def run_commands(page, *shorter):
    for line in blocks(page, "sh").splitlines():
        out, err = covey(*shlex.split(line)[1:], *(shorter if " train " in line else ()))
        print(f"$ {line}\n{err}{out}")
        assert "Warning" not in err


def test_plots_reports_videos_and_export():
    run_commands("studies.md")
    for name in ("curves.pdf", "curves.png", "runs/fast/episode.gif", "spread.mp4"):
        assert Path(name).stat().st_size > 5000
    assert Path("paper/spread.html").read_text("utf-8").count("data:image/gif") == 2
    methods = json.loads(Path("paper/spread-marl-eval.json").read_bytes())["covey"]["spread"]
    assert list(map(len, methods.values())) == [5, 5]
    names = {}
    exec(blocks("studies.md", "python"), names)
    assert names["actions"].shape == (4, 3) and names["memory"].any()


def test_the_tutorial():
    run_commands("tutorial.md")
    assert "algo.network.memory" in Path("memory.html").read_text("utf-8")
    assert load_run("runs/first").result["return"] > -40


def test_the_three_stages_of_coordination():
    run_commands("coordination.md", "total_steps=1e4")
    members = load_run("runs/meta").experiment.algo.pool.members
    assert [member.setting["delay"] for member in members] == [1, 4, 4, 4, 4]


def test_transfer_to_a_larger_team():
    run_commands("transformers.md", "total_steps=8e3", "eval.points=1", "eval.episodes=8")
    assert load_run("runs/six").spec.agents == 6


def test_tuning_and_tracking(monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    run_commands("tuning.md")
    assert len(list(Path("runs/tune").glob("trial-*/policies"))) == 3
    assert len(list(Path("runs/tracked").glob("tensorboard/seed-*/*tfevents*"))) == 4
    assert len(list(Path("runs/tracked").glob("wandb/offline-run-*"))) == 4
    Path("space.yaml").write_text(blocks("tuning.md", "yaml"))
    assert list(parse_space([], "space.yaml")[1]) == ["algo.gamma", "algo.lr"]
