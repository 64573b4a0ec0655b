"""Backups, faults of the disk, damaged files, failed seeds and hang-ups."""

import errno
import json
import os
import random
import shutil
import signal
import subprocess
import sys
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

import commands
import gymnasium
import jax
import numpy as np
import pytest
import toys
from file_operations import at_each_file_operation
from made_runs import STORED
from stopping import StopAt, contents
from toys import same, slow

import covey
from covey import InputError
from covey.core.errors import StorageError
from covey.rollouts.keys import TRAINING, EpisodeKey
from covey.runs import checkpoints as storage
from covey.runs.checkpoints import Checkpoints
from covey.training import loop

RISK = 0.008
ARRAYS = {"x": np.arange(3.0)}


def files(folder):
    return {path: path.read_bytes() for path in Path(folder).rglob("*") if path.is_file()}


def test_copies_of_a_checkpoint_are_neither_deleted_nor_resumed_from():
    checkpoints = Checkpoints(Path("checkpoints"))
    checkpoints.save(60, ARRAYS)
    copies = ["60-keep", "60.old", "060", "7", "20261227", "²", "61.orbax-checkpoint-tmp.copy"]
    for name in copies:
        shutil.copytree("checkpoints/60", f"checkpoints/{name}")
    for name in ("61.orbax-checkpoint-tmp", ".50.partial"):  # What a kill leaves.
        Path("checkpoints", name).mkdir()
    Path("checkpoints/2024").mkdir()
    Path("checkpoints/2024/notes").touch()
    checkpoints.rewind(60)
    with pytest.warns(UserWarning, match="7 is in the way"):
        checkpoints.save(7, ARRAYS)
    for steps in (70, 80):
        checkpoints.save(steps, {"x": np.array(steps)})
    assert sorted(os.listdir("checkpoints")) == sorted([*copies, "2024", "70", "80"])
    assert checkpoints.load_newest() == {"x": 80}


@pytest.mark.parametrize(
    "fault",
    [
        OSError(errno.EIO, "Input/output error"),
        ValueError("RESOURCE_EXHAUSTED: Failed to open [os_error_code='24']"),
    ],
)
def test_a_fault_of_the_system_is_not_taken_for_damage(fault, monkeypatch):
    def read(*arguments):
        raise Exception("Orbax's own words") from fault

    shutil.copytree(STORED / "qmix", "run")
    before = files("run")
    monkeypatch.setattr(storage, "_read", read)
    with pytest.raises(StorageError, match=r"Input/output error|Too many open files"):
        Checkpoints(Path("run/checkpoints")).load_newest()
    assert files("run") == before


def test_a_damaged_checkpoint_is_set_aside():
    checkpoints = Checkpoints(Path("checkpoints"))
    for name in ("2.damaged", "2.damaged-2"):
        checkpoints.save(2, ARRAYS)
        os.truncate("checkpoints/2/manifest.ocdbt", 9)
        checkpoints.rewind(1)
        assert checkpoints.steps() == [] and Path("checkpoints", name, "_METADATA").exists()


def cut_line(path, number):
    lines = path.read_bytes().splitlines(keepends=True)
    lines[number - 1] = lines[number - 1][:20] + b"\n"
    path.write_bytes(b"".join(lines))


def keep_lines(path, count):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:count]))


@pytest.mark.parametrize(
    ("name", "damage", "amount", "message"),
    [
        ("metrics.jsonl", cut_line, 2, "metrics.jsonl is missing or damaged .line 2 "),
        ("metrics.jsonl", keep_lines, 1, "metrics.jsonl is damaged: it has 1 of the 2 lines"),
        *(("config.yaml", keep_lines, -n, "config.yaml is missing or damaged") for n in (1, 3, 9)),
    ],
)
def test_damage_is_named_and_the_refusal_changes_no_byte(name, damage, amount, message):
    damage(
        Path(
            shutil.copytree(STORED / "gym", "run")
            if name[0] == "c"
            else shutil.copytree(STORED / "mappo", "run"),
            name,
        ),
        amount,
    )
    before = files("run")
    with pytest.raises(InputError, match=message):
        covey.resume("run")
    assert files("run") == before


def test_a_policy_that_was_cut_short_names_the_fix():
    os.truncate(shutil.copytree(STORED / "qmix", "run") + "/policies/seed-0/final.safetensors", 99)
    with pytest.raises(InputError, match="`covey resume run` writes it again"):
        covey.load_run("run").policy()
    same(covey.resume("run").policy(), covey.load_run(STORED / "qmix").policy())


SMALL = {
    "env": "py:toys:Lottery",
    "total_steps": 96,
    "shards": 1,
    "algo": {"num_envs": 2, "batch_size": 2, "warmup_steps": 0, "network": toys.LINEAR}
    | {"updates": 1, "replay": {"window": 2, "capacity": 100}},
    "eval": {"points": 3, "episodes": 2},
    "log": {"points": 3, "checkpoint_seconds": 1e9},
}


def go_on(folder, stop=10**9):
    if Path(folder, "config.yaml").exists():
        return covey.resume(folder, monitor=StopAt(stop))
    return covey.train("iql", out=folder, monitor=StopAt(stop), **SMALL)


@pytest.fixture
def _compiled_once(monkeypatch):
    programs = {}
    evaluations = cache(partial(loop.RunEvaluations, opponents={}, budget_record={}))
    make = loop.Programs
    monkeypatch.setattr(
        loop, "Programs", lambda *given: programs.get(0) or programs.setdefault(0, make(*given))
    )
    monkeypatch.setattr(loop, "RunEvaluations", lambda *given: evaluations(*given[:3]))


@pytest.mark.usefixtures("_compiled_once")
@pytest.mark.parametrize("count", [1, slow(None)], ids=["a seeded sample", "all"])
@pytest.mark.parametrize("stage", ["train", "resume"])
def test_after_a_fault_or_a_kill_at_any_file_operation_the_run_ends_the_same(stage, count):
    """A kill leaves the folder as it was before an operation, perhaps with half a line in a log."""
    expected, chance, kills = contents(go_on("whole").path), random.Random(0), []
    Path("start").mkdir()
    if stage == "resume":
        go_on("start", 32), go_on("start", 64)
        shutil.copytree("start/checkpoints/32", "start/checkpoints/32-keep")
        for name in ("notes.txt", "policies/mine.partial", "checkpoints/1.old/file"):
            Path("start", name).parent.mkdir(exist_ok=True)
            Path("start", name).write_text("mine")
    theirs = [
        x.relative_to("start")
        for x, content in files("start").items()
        if content == b"mine" or "keep" in str(x)
    ]

    def check(folder):
        assert contents(go_on(folder).path) == expected
        assert all(Path(folder, x).read_bytes() == Path("start", x).read_bytes() for x in theirs)
        shutil.rmtree(folder)

    def kill():
        with suppress(shutil.Error):  # Orbax's other threads go on meanwhile.
            shutil.copytree("run", kills.append(Path(f"killed-{len(kills)}")) or kills[-1])

    shutil.copytree("start", "run")
    with at_each_file_operation("run", kill):
        go_on("run")
    shutil.rmtree("run")
    assert len(kills) > 30
    for number in chance.sample(range(len(kills)), count or len(kills)):
        if (log := kills[number] / "metrics.jsonl").exists() and chance.random() < 0.5:
            log.write_bytes(log.read_bytes() + b'{"step": 9')
        check(kills[number])

        def fail(left=[number]):  # noqa: B006
            left[0] -= 1
            if left[0] == -1:
                raise OSError(errno.EIO, "Input/output error")

        shutil.copytree("start", "run")
        with at_each_file_operation("run", fail), suppress(OSError, InputError):
            go_on("run")
        assert not list(Path("run").glob("checkpoints/*damaged*"))
        check("run")


@pytest.mark.usefixtures("_compiled_once")
def test_logs_that_were_both_cut_are_refused_unless_they_are_moved_away():
    go_on("run", 64)
    for name in ("metrics.jsonl", "times.jsonl"):
        keep_lines(Path("run", name), 1)
    with pytest.raises(InputError, match="it has 1 of the 2 lines up to step 64"):
        go_on("run")
    for name in ("metrics.jsonl", "times.jsonl"):
        Path("run", name).unlink()
    with pytest.warns(UserWarning, match="is missing, so a new log begins at step 64"):
        assert [row["step"] for row in go_on("run").metrics()] == [96]


@pytest.mark.slow
def test_a_run_that_diverged_after_some_log_lines_is_not_taken_for_damaged():
    settings = SMALL | {"env": {"id": "py:toys:Poisoned", "options": {"length": 20}}}
    settings["eval"] = {"points": 1, "episodes": 2}  # An evaluation would meet the NaN first.
    for attempt in (lambda: covey.train("iql", out="run", **settings), lambda: covey.resume("run")):
        with pytest.raises(covey.DivergedError, match="checkpoint, from step 0"):
            attempt()
        assert covey.load_run("run").metrics()


class Unlucky(toys.Lottery):
    """In training, an episode whose ticket is below `risk` pays NaN."""

    def __init__(self, risk=0.0):
        self.risk = risk

    def for_evaluation(self):
        return toys.Lottery()

    def step(self, key, state, actions):
        later, step = super().step(key, state, actions)
        return later, step._replace(
            reward=jax.numpy.where(state[0] < self.risk, np.nan, step.reward)
        )


def unlucky(risk, out, **more):
    settings = SMALL | {"env": {"id": "py:test_fault_tolerance:Unlucky", "options": {"risk": risk}}}
    return covey.train("iql", out=out, **settings | {"seeds": 4, "total_steps": 480} | more)


@pytest.mark.filterwarnings("ignore")
def test_a_seed_that_meets_a_nan_is_marked_and_the_others_finish():
    with pytest.raises(covey.DivergedError, match=r"Seeds \[\d\] of run .* others finished"):
        unlucky(RISK, "run")
    run = covey.load_run("run")
    (failed,), result = run.failed_seeds, run.result
    assert result["failed_seeds"] == [failed] and result["returns"][failed] is None
    assert result["return"] == np.mean([x for x in result["returns"] if x is not None])
    assert run.metrics(failed)[-1] == {"step": 480, "seed": failed, "failed": True}
    json.loads(Path("run/run.json").read_text(), parse_constant=pytest.fail)
    assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(run.policy(failed)))
    page, table, *_ = covey.report("run", episodes=False)
    assert f"seeds [{failed}] failed" in page.read_text("utf-8")
    assert '"iql",3,' in table.read_text()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_the_other_seeds_learn_what_they_would_have_also_through_a_resume(monkeypatch):
    # The command must be able to import `Unlucky` from this file.
    paths = [str(Path(__file__).parent), *commands.PATHS]
    monkeypatch.setitem(commands.ENVIRONMENT, "PYTHONPATH", os.pathsep.join(paths))
    sound, stopped = unlucky(0.0, "sound"), unlucky(RISK, "run", monitor=StopAt(300))
    (failed,) = stopped.failed_seeds
    out, err = commands.covey("resume", "run", "--json", code=1)
    assert json.loads(out)["failed_seeds"] == [failed] and "The others finished" in err
    run = covey.load_run("run")
    assert run.evaluate()["returns"] == run.result["returns"]
    for seed in set(range(4)) - {failed}:
        assert run.result["returns"][seed] == sound.result["returns"][seed]
        np.testing.assert_allclose(
            *(jax.tree.leaves(x.policy(seed))[0] for x in (run, sound)), 1e-3
        )


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_nan_from_a_python_environment_fails_only_its_seed():
    unlucky_seed = int(EpisodeKey(0, TRAINING, 0).env_seeds(2, 2)[2])

    class Spoilt(gymnasium.Wrapper):
        def reset(self, seed=None, options=None):
            self.spoilt = seed == unlucky_seed
            return self.env.reset(seed=seed)

        def step(self, action):
            seen, reward, *rest = self.env.step(action)
            return seen, np.nan if self.spoilt else reward, *rest

    with pytest.raises(covey.DivergedError, match=r"Seeds \[1\]"):
        settings = SMALL | {"env": lambda: Spoilt(gymnasium.make("CartPole-v1")), "seeds": 2}
        covey.train("iql", out="run", **settings)
    assert covey.load_run("run").result["returns"][0] > 5


@pytest.mark.slow
def test_a_hang_up_is_met_with_a_checkpoint_though_the_terminal_has_gone():
    terminal, ours = os.openpty()
    command = [sys.executable, "-m", "covey", "train", *commands.TINY, "--out", "run"]
    command += ["total_steps=1e7", "log.points=5000", "log.checkpoint_seconds=1e9"]
    with subprocess.Popen(command, stdout=ours, stderr=ours) as process:
        os.close(ours)
        os.set_blocking(terminal, False)
        while not commands.logged("run") and process.poll() is None:
            with suppress(OSError):
                os.read(terminal, 4096)
        os.close(terminal)
        process.send_signal(signal.SIGHUP)
    assert process.returncode == 130 and covey.load_run("run").status == "interrupted"
    assert Checkpoints(Path("run/checkpoints")).steps()[-1] > 0


@pytest.mark.slow
def test_a_cached_program_that_was_cut_short_is_repaired_once():
    def train(out):
        shutil.rmtree("cache/covey/programs", ignore_errors=True)  # Or JAX's cache is not asked.
        arguments = ["train", *commands.TINY, "total_steps=2100", "--out", out]
        process = commands.launch(*arguments, XDG_CACHE_HOME=str(Path("cache").absolute()))
        return commands.finish(process)[1].replace("Warning: Seed", "")  # It learns nothing.

    train("first")
    (entry,) = Path("cache").rglob("*train_shard*-cache")
    os.truncate(entry, 100)
    assert "Warning" not in train("second") and entry.stat().st_size > 10_000
    repaired = entry.stat().st_mtime_ns
    assert "Warning" not in train("third") and entry.stat().st_mtime_ns == repaired
