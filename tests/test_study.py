"""`covey study`: what it plans, and what it does with failures, kills and other workers."""

import json
from pathlib import Path

import pytest
from made_runs import scored
from test_command import covey as command

import covey
from covey import InputError
from covey.studies.plan import plan
from covey.studies.workplace import Workplace

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
TINY = {
    "env": {"id": "lever"},
    "total_steps": 256,
    "seeds": 2,
    "shards": 1,
    "eval": {"points": 1, "episodes": 4},
    "algo": {"rollout_steps": 4, "network": {"memory": "none", "layers": [4]}},
}


def planned(methods, *overrides, tasks=None, **grid):
    grid = {name.replace("__", "."): values for name, values in grid.items()}
    return {run.place: run for run in plan(methods, overrides, tasks, grid, {})}


def test_folders_are_named_for_what_they_hold():
    runs = planned(["qmix", "MAPPO"], algo__lr=[0.1, 0.2], env__id=["spread", "smax:3m"])
    assert list(runs) == [
        f"{task}/{method}-lr={lr}"
        for task in ("spread", "smax-3m")
        for lr in (0.1, 0.2)
        for method in ("qmix", "mappo")
    ]
    last = runs["smax-3m/mappo-lr=0.2"]
    assert (last.method, last.experiment.algo.lr, last.experiment.seeds) == ("mappo lr=0.2", 0.2, 3)


def test_presets_of_one_algorithm_are_one_method_unless_they_meet_on_a_task():
    runs = planned(["qmix/spread", "qmix/smax-3m", "vdn/spread", "vdn/spread-fast"], "seeds=1")
    assert [*runs] == ["spread/qmix", "smax-3m/qmix", "spread/vdn-spread", "spread/vdn-spread-fast"]
    assert {run.experiment.seeds for run in runs.values()} == {1}
    apart = planned(["iql"], seed=[0, 1])
    assert [*apart] == ["spread/iql-seed=0", "spread/iql-seed=1"]
    assert {(run.method, run.experiment.seeds) for run in apart.values()} == {("iql", 1)}


def test_a_file_as_windows_saves_it_names_its_methods_and_tasks():
    Path("plans").mkdir()
    Path("plans/mine.yaml").write_text("preset: vdn\nalgo.gamma: 0.5\n")
    text = """Methods:
  QMIX v1.5: {preset: qmix, algo.lr: 1e-2}
  ../Mine: mine.yaml
  iql:
tasks:
  Crowd: {env.id: spread, env.options.agents: 5, algo.lr: 3e-2}
  lever:
total_steps: 1e4
grid:
  algo.network.memory: [gru, None]
"""
    Path("plans/a.yaml").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig"))
    runs = planned(["plans/a.yaml"], "total_steps=2e4")
    assert len(runs) == 12 and {run.experiment.total_steps for run in runs.values()} == {20_000}
    ours, mine = (runs[f"Crowd/{x}-network.memory=gru"] for x in ("QMIX-v1.5", "Mine"))
    assert (ours.experiment.algo.lr, mine.experiment.algo.lr) == (0.01, 0.03)
    assert mine.experiment.algo.gamma == 0.5 and mine.experiment.env.options == {"agents": 5}
    assert runs["lever/iql-network.memory=None"].experiment.env.options == {}


@pytest.mark.parametrize(
    ("methods", "how", "message"),
    [
        (["qmix", "mapo"], {}, "Did you mean 'mappo'"),
        (["qmix", "ppo"], {"grid": {"algo.td_lambda": [0]}}, "ppo: algo.td_lambda"),
        (["qmix"], {"tasks": ["spread", "sprad"]}, "Did you mean 'spread'"),
        (["qmix"], {"grid": {"env.options.agnts": [2]}}, "agnts"),
        ([{"preset": "ppo"}, {"preset": "ppo", "algo.lr": 0.5}], {}, "names of their own"),
        ([], {}, "at least one"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(methods, how, message):
    with pytest.raises(InputError, match=message):
        covey.study(methods, out="out", **how)
    assert not Path("out").exists()


def test_a_folder_that_holds_something_else_is_refused():
    Path("notes.txt").write_text("mine")
    with pytest.raises(InputError, match="neither empty nor a study"):
        covey.study("ppo", out=".")


class Watcher(covey.Monitor):
    def __init__(self, stop=False):
        self.begun, self.stop = [], stop

    def started(self, path, experiment, record):
        self.begun.append(path.name)

    def should_stop(self):
        return self.stop and bool(self.begun)


def test_it_resumes_shares_skips_and_goes_on_past_a_failure():
    def work(monitor, **changes):
        methods = {"Ours": "ppo", "isac": "isac"}  # The lever's actions do not suit SAC.
        found = covey.study(methods, out="out", monitor=monitor, **TINY | changes)
        return found, [run["status"] for run in found["runs"]]

    found, states = work(Watcher(stop=True))
    assert states == ["unfinished"] * 2 and found["report"] is None

    other = Workplace(Path("out"), "study").claim("lever/Ours")
    found, states = work(watcher := Watcher())
    assert (states, watcher.begun, found["report"]) == (["running", "failed"], [], None)
    other.release()  # As when that worker is killed.

    found, states = work(watcher := Watcher())
    assert states == ["finished", "failed"] and watcher.begun == ["Ours"]
    assert (
        r"Task & Ours \\" in Path("out/table.tex").read_text() == Path(found["table"]).read_text()
    )
    assert "No run of isac on lever. algo.name" in Path("out/report.html").read_text("utf-8")
    frame = covey.load_metrics("out")
    assert set(frame.method) == {"Ours"} and set(frame.seed) == {0, 1} and frame.step.min() == 0

    with pytest.raises(InputError, match=r"seeds: out/lever/Ours began with 2, not 3"):
        work(None, seeds=3)
    assert work(watcher := Watcher())[0] == found and watcher.begun == []
    work(None, total_steps=512)
    assert covey.load_run("out/lever/Ours").result["steps"] == 512


@pytest.mark.slow
def test_two_commands_share_a_study_and_more_tasks_keep_what_is_done():
    from concurrent.futures import ThreadPoolExecutor

    Path("a.yaml").write_text(json.dumps(TINY | {"methods": ["ppo", "mappo"]}))
    with ThreadPoolExecutor() as threads:
        outs = list(threads.map(lambda _: command("study", "a.yaml", "--json"), range(2)))
    assert sum(err.count("Run ") for _, err in outs) == 2
    assert "runs/a/report.html" in {json.loads(out)["report"] for out, _ in outs}
    Path("a.yaml").write_text(
        json.dumps(TINY | {"methods": ["ppo"], "tasks": [{}, {"env.options.noise": 1}]})
    )
    out, err = command("study", "a.yaml")
    assert err.count("Run ") == 1 and "runs/a/lever-noise=1/ppo" in out


def test_names_that_a_folder_or_a_label_cannot_hold():
    assert len(planned({"QMIX": "qmix", "QMIX*": {"preset": "qmix", "algo.lr": 0.1}})) == 2
    runs = planned(["qmix/lbf-10x10", "qmix/lbf-2s-10x10", "mappo/lbf-15x15", "mat/lbf-15x15"])
    assert [*runs] == ["lbf-10x10/qmix", "lbf-2s-10x10/qmix", "lbf-15x15/mappo", "lbf-15x15/mat"]


def test_unlike_runs_are_never_pooled_and_a_damaged_one_is_left_out():
    def made(study, *runs):
        for task, settings in runs:
            scored(f"{study}/{task}/iql", f"iql {settings}", [1, 2])
        names = {f"{task}/iql": {"method": "iql", "task_name": task} for task, _ in runs}
        Path(study, "study.json").write_text(json.dumps({"runs": names}))

    def rows(*studies):
        frame = covey.load_metrics(*studies)
        return sorted({*zip(frame.task, frame.method, strict=True)})

    made("a", ("short", "total_steps=100"), ("long", "total_steps=900"))
    made("b", ("short", "total_steps=200"))
    assert rows("a") == [("long", "iql"), ("short", "iql")]
    assert [x for task, x in rows("a", "b") if task == "short"] == [
        f"iql total_steps={steps}" for steps in (100, 200)
    ]
    with pytest.warns(UserWarning, match="On short, the methods trained for unequal steps"):
        covey.report(["a", "b"], episodes=False)
    Path("a/long/iql/run.json").write_text('{"bro')
    with pytest.warns(UserWarning, match="a/long/iql is left out"):
        assert rows("a") == [("short", "iql")]
    with pytest.raises(InputError, match=r"run\.json"):
        covey.load_metrics("a/long/iql")
