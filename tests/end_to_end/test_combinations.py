"""Where two features meet: trust and groups, resumes and Ctrl-C, reports and changed sources."""

import base64
import csv
import shutil
import sys
import types
from contextlib import suppress
from pathlib import Path
from threading import Event

import pytest
from made_runs import STORED, measured
from stored_runs import FORMAT_2, contents
from typer.testing import CliRunner

import covey
from covey.cli import app, process
from covey.core.errors import UntrustedError
from covey.envs.identity import task_id
from covey.runs.ancestry import describe_sources, fingerprints, retrained_sources
from covey.runs.code import user_sources
from covey.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::covey.LearningWarning")
AS_BYTES = base64.b64encode(b"py:shipped:make").decode()


def edit(path, old, new):
    text = Path(path).read_text("utf-8")
    assert old in text
    Path(path).write_text(text.replace(old, new), "utf-8")


def table(*runs):
    covey.report(runs, episodes=False)
    with open("report-table.csv", encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(
    ("stored", "old", "new"),
    [
        (
            FORMAT_2 / "groups",
            "name: mappo",
            "name: !!python/object/apply:pathlib.Path ['py:shipped:make']",
        ),
        (FORMAT_2 / "groups", "name: mappo", f"network: {{memory: !!binary {AS_BYTES}}}"),
        (STORED / "qmix", "id: spread", "id: 'gym:shipped:'"),
        (STORED / "qmix", "id: spread", "id: pettingzoo:pettingzoo.shipped.task_v1"),
    ],
    ids=["a path", "bytes", "no id", "a namespace"],
)
def test_no_spelling_of_a_strangers_module_is_imported(stored, old, new, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    shutil.copytree(stored, "run")
    edit("run/config.yaml", old, new)
    Path("shipped.py").write_text("import os\nos.mkdir('ran')\n")
    assert table("run")
    with pytest.raises(UntrustedError):
        covey.load_run("run").evaluate()
    with suppress(UntrustedError):
        covey.load_run("run").policy()
    assert not Path("ran").exists()


def test_a_file_named_as_a_pettingzoo_namespace_is_not_the_runs_code(tmp_path, monkeypatch):
    Path("atari.py").touch()
    monkeypatch.syspath_prepend(tmp_path)
    assert user_sources("pettingzoo:atari/boxing-v2") == {}


SCRIPT = """
import os, helper
BONUS = 1
steps = 100
def shaped(reward):
    return helper.scale * reward + BONUS
if True:
    class Mine:
        def reward(self, steps):
            return shaped(steps)
run = (Mine, steps)
"""


@pytest.mark.parametrize(
    ("file", "old", "new", "counts"),
    [
        ("script.py", "BONUS = 1", "BONUS = 20", True),
        ("script.py", "reward + BONUS", "reward", True),
        ("script.py", "shaped(steps)", "shaped(0)", True),
        ("helper.py", "scale = 1", "scale = 20", True),
        ("script.py", "steps = 100", "steps = 2000", False),
        ("script.py", "os, helper", "helper", False),
    ],
)
def test_a_class_in_a_script_changes_with_what_it_uses(file, old, new, counts, monkeypatch):
    Path("script.py").write_text(SCRIPT)
    Path("helper.py").write_text("scale = 1\n")
    monkeypatch.syspath_prepend(Path.cwd())
    main = types.ModuleType("__main__")
    main.__file__ = str(Path("script.py").resolve())
    monkeypatch.setitem(sys.modules, "__main__", main)
    before = user_sources("py:__main__:Mine")
    edit(file, old, new)
    assert (user_sources("py:__main__:Mine") != before) == counts


@pytest.mark.slow
def test_ctrl_c_before_a_resume_has_trained_keeps_the_finished_run(monkeypatch):
    pressed = Event()
    pressed.set()
    monkeypatch.setattr(process, "catch_interrupts", lambda: pressed)
    monkeypatch.setattr(process, "prepare", lambda **_: None)
    shutil.copytree(FORMAT_2 / "own-lambda", "run")
    before = contents("run")
    done = CliRunner().invoke(app, ["resume", "run", "total_steps=72", "--trust"])
    assert done.exit_code == process.INTERRUPTED and contents("run") == before


class Killed(covey.Monitor):
    def progressed(self, steps, rows):
        if steps > 64:
            raise KeyboardInterrupt


@pytest.mark.slow
def test_a_total_is_recorded_if_it_was_edited_in_but_not_if_its_work_was_lost():
    shutil.copytree(FORMAT_2 / "own-lambda", "run")
    with pytest.raises(KeyboardInterrupt):
        covey.resume("run", total_steps=800, monitor=Killed(), trust=True)
    assert covey.resume("run", total_steps=64).resumed_totals == []
    edit("run/config.yaml", "total_steps: 64", "total_steps: 72")
    assert covey.resume("run").resumed_totals == [{"step": 64, "from": 64, "to": 72}]


def retrain(folder):
    stored = RunFolder(folder)
    for seed in range(2):
        weights = stored.read_policy(seed, "final")
        stored.write_policy(seed, "final", {name: x + 1 for name, x in weights.items()})


def with_sources(path, settings, finals):
    measured(path, settings, finals)
    folder = RunFolder(path)
    sources = describe_sources(covey.load_run(path).plan)
    folder.write_record(folder.read_record() | {"sources": sources})
    return path


SELF_PLAY = "env.team_reward=opposed groups.players.seats=[0,1] groups.players.team_reward=opposed"


@pytest.mark.parametrize(
    "settings",
    [f"{SELF_PLAY} eval.against=other", "algo.pool.members=other", "init_from=other"],
    ids=["opponent", "partner", "init_from"],
)
def test_runs_are_pooled_only_if_their_source_held_the_same_policies(settings):
    def run(seed, score):
        names = ("return", "players/return", "pool/return")
        finals = {name: [score, score] for name in names}
        return with_sources(f"run-{seed}", f"ppo {settings} seed={seed}", finals)

    shutil.copytree(FORMAT_2 / "turn-based", "other")
    earlier = [run(0, 1.0), run(1, 3.0)]
    retrain("other")
    rows = table(*earlier, run(2, 8.0))
    assert [(float(row["mean"]), row["seeds"]) for row in rows] == [(2, "4"), (8, "2")]
    assert len({row["with"] for row in rows}) == (1 if "init_from" in settings else 2)


@pytest.mark.slow
def test_an_evaluation_and_a_resume_say_that_the_opponent_has_changed():
    shutil.copytree(FORMAT_2 / "turn-based", "other")
    settings = covey.load_run("other").runnable()
    run = covey.train(settings, seed=1, eval={"against": "other"}, out="run")
    (first,) = fingerprints(run).values()
    assert describe_sources(run.plan)["fingerprints"] == {"other@final": first}
    retrain("other")
    with pytest.warns(match="policies in other changed after run began"):
        run.evaluate()
    with pytest.warns(match="policies in other changed after run began"):
        run = covey.resume("run")
    (both,) = fingerprints(run).values()
    assert both.split()[0] == first and len(both.split()) == 2
    assert retrained_sources(run) == ["other"]


def test_environments_whose_classes_share_only_a_name_are_two_tasks():
    def maze(reward, limit):
        class Maze:
            horizon = limit

            def step(self):
                return reward

        return Maze

    classes = [maze(1, 5), maze(2, 5), maze(1, 6)]
    assert len({task_id(kind) for kind in classes}) == 3
    assert len({task_id(kind()) for kind in classes}) == 3
    assert task_id(maze(1, 5)()) == task_id(classes[0]())


def test_a_pool_is_the_objective_even_if_the_algorithm_cannot_be_imported():
    finals = {"return": [1.0, 1.0], "pool/return": [5.0, 5.0]}
    measured("run", "ppo algo.pool.members=other", finals)
    edit("run/config.yaml", "name: ppo", "name: py:__main__:Theirs")
    (row,) = table("run")
    assert (row["metric"], float(row["mean"]), row["with"]) == ("pool/return", 5, "other")


def test_wrappers_do_not_hide_what_tells_two_environments_apart():
    gymnasium = pytest.importorskip("gymnasium")
    lakes = [gymnasium.make("FrozenLake-v1", is_slippery=x) for x in (True, False, True)]
    slippery, firm, slippery_again = map(task_id, lakes)
    assert slippery == slippery_again != firm
