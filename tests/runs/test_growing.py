"""Adding seeds to a run, and finishing a run from a monitor."""

import json
import random
import shutil
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import toys
from file_operations import at_each_file_operation
from stopping import StopAt, contents
from stored_runs import FORMAT_2

import covey
from covey import InputError
from covey.core.errors import SeedsFailedError
from covey.runs.folder import RunFolder
from covey.training.programs import Programs

pytestmark = pytest.mark.filterwarnings("ignore::covey.LearningWarning")
SMALL = ["env.id=lever", "total_steps=128", "shards=1", "log.points=8", "log.snapshots=true"]
SMALL += ["eval.points=4", "eval.episodes=4", "algo.num_envs=4", "algo.rollout_steps=4"]
SMALL += ["algo.network.layers=[4]", "algo.network.memory=none", "algo.epochs=1"]
SMALL += ["algo.minibatches=1"]


def train(out, seeds, *overrides, monitor=None):
    return covey.train("ppo", [*SMALL, *overrides], seeds=seeds, out=out, monitor=monitor)


def files(folder):
    paths = filter(Path.is_file, Path(folder).rglob("*"))
    return {str(x.relative_to(folder)): x.read_bytes() for x in paths if x.name != ".lock"}


def assert_same_run(run, expected):
    assert contents(run.path) == contents(expected.path)
    assert (run.status, run.experiment) == (expected.status, expected.experiment)
    assert (run.policy_ids, run.resumed_totals) == (expected.policy_ids, expected.resumed_totals)
    assert run.result.keys() == expected.result.keys()
    for ours, theirs in (
        (run.result, expected.result),
        (run.result["absolute"], expected.result["absolute"]),
    ):
        toys.close(ours["agent_returns"], theirs["agent_returns"])
        rounded_or_timed = {"agent_returns", "absolute", "compile_seconds", "steps_per_second"}
        for name in theirs.keys() - rounded_or_timed:
            assert ours[name] == theirs[name], name
    baselines = [RunFolder(each.path).read_baselines() for each in (run, expected)]
    assert baselines[0].untrained == baselines[1].untrained


@pytest.fixture(scope="module")
def two(tmp_path_factory):
    return train(tmp_path_factory.mktemp("two") / "run", 2)


@pytest.fixture(scope="module")
def four(tmp_path_factory):
    return train(tmp_path_factory.mktemp("four") / "run", 4)


class Watcher(covey.Monitor):
    """Logs each seed's number and the sum of its weights, and finishes the run at a step."""

    def __init__(self, finish_at=None):
        self.finish_at = finish_at
        self.seen = []

    def evaluated(self, run_state):
        self.seen.append(run_state)
        run_state.log({"number": run_state.seeds, "mine/step": run_state.steps, "none": np.nan})
        if run_state.steps == self.finish_at:
            run_state.finish()


def test_only_the_new_seeds_train_and_the_run_equals_one_begun_with_all(two, four):
    shutil.copytree(two.path, "run")
    stopped = covey.resume("run", seeds=4, monitor=StopAt(48))
    assert (stopped.experiment.seeds, stopped.result) == (2, two.result)
    assert files(two.path).items() < files("run").items()
    with pytest.raises(InputError, match="seeds: run has begun to grow to 4 seeds"):
        covey.resume("run", seeds=3)

    class Rows(covey.Monitor):
        rows = ()

        def progressed(self, steps, rows):
            self.rows += tuple((row["step"], row["seed"]) for row in rows)

    grown = covey.resume("run", monitor=(monitor := Rows()))
    assert monitor.rows == tuple((step, seed) for step in range(64, 129, 16) for seed in (2, 3))
    assert_same_run(grown, four)
    old_policies = {name: x for name, x in files(two.path).items() if "policies" in name}
    assert old_policies.items() < files("run").items()
    assert not list(Path("run").rglob(".g*")) and not list(Path("run").glob(".seeds*"))


def test_what_cannot_be_right_is_refused_and_changes_nothing(two):
    shutil.copytree(two.path, "run")
    with pytest.raises(InputError, match="seeds: run has 2 seeds, and none can be removed"):
        covey.resume("run", seeds=1)
    assert files("run") == files(two.path)
    config = Path("run/config.yaml")
    text = config.read_text()
    for old, new, message in [
        ("population_entropy: 0.0", "population_entropy: 0.1", "learned from each other"),
        ("clip: 0.2", "clip: 0.3", "config.yaml has been edited"),
    ]:
        config.write_text(text.replace(old, new))
        before = files("run")
        with pytest.raises(InputError, match=f"seeds: .*{message}"):
            covey.resume("run", seeds=3)
        assert files("run") == before


@pytest.mark.slow
def test_a_kill_at_any_file_operation_loses_nothing(two, four):
    def kill():
        folder = Path(f"killed-{len(kills)}")
        try:
            shutil.copytree("run", folder)
        except shutil.Error:  # Orbax's other threads go on meanwhile.
            shutil.rmtree(folder)
        else:
            kills.append(folder)

    kills = []
    shutil.copytree(two.path, "run")
    with at_each_file_operation("run", kill):
        covey.resume("run", seeds=4)
    committed = [folder for folder in kills if (folder / ".grown").exists()]
    assert len(committed) > 10
    for folder in kills:  # A reader sees the run either as it was, or as it will be.
        run = covey.load_run(folder)
        expected = two if run.experiment.seeds == 2 else four
        assert (run.metrics(), run.scores()) == (expected.metrics(), expected.scores())
        last = run.experiment.seeds - 1
        toys.same(*(RunFolder(each.path).read_policy(last, "final") for each in (run, expected)))
    for folder in committed:
        RunFolder(shutil.copytree(folder, "copy")).complete_growth()
        assert contents(Path("copy")) == contents(four.path)
        shutil.rmtree("copy")
    earlier = kills[: kills.index(committed[0])]
    for folder in [*random.Random(0).sample(earlier, 2), earlier[-1], committed[3]]:
        assert_same_run(covey.resume(folder, seeds=4), four)


@pytest.mark.slow
def test_new_seeds_follow_the_old_ones_through_changes_of_the_total():
    for out, seeds in (("grown", 2), ("whole", 4)):
        train(out, seeds, monitor=StopAt(48))
        covey.resume(out, total_steps=256, monitor=StopAt(96))
    expected = covey.resume("whole", total_steps=320)
    assert_same_run(covey.resume("grown", seeds=4, total_steps=320), expected)


@pytest.mark.slow
@pytest.mark.parametrize(
    "settings",
    [
        "env.id=gym:CartPole-v1 total_steps=512 eval.share=20",
        "init_from=source",
        "env.id=kuhn eval.against=[source]",
    ],
)
def test_new_seeds_get_the_environments_and_sources_of_their_numbers(settings):
    if "source" in settings:
        train("source", 3, "seed=7", *[word for word in settings.split() if "env." in word])
    train("grown", 1, *settings.split())
    grown = covey.resume("grown", seeds=3)
    whole = train("whole", 3, *settings.split())
    assert_same_run(grown, whole)
    sources = [RunFolder(run.path).read_record()["sources"] for run in (grown, whole)]
    assert sources[0] == sources[1]


@pytest.mark.slow
def test_a_new_seed_that_fails_is_kept_as_failed(two, monkeypatch):
    train_chunk = Programs.train

    def poisoned(programs, *arguments):
        state, metrics = train_chunk(programs, *arguments)
        return state, metrics | {"loss": metrics["loss"]._replace(total=np.full((1, 1), np.nan))}

    shutil.copytree(two.path, "run")
    monkeypatch.setattr(Programs, "train", poisoned)
    with pytest.warns(UserWarning, match="loss of seed 2"), pytest.raises(SeedsFailedError):
        covey.resume("run", seeds=3)
    run = covey.load_run("run")
    assert run.failed_seeds == [2] and run.result["returns"] == [*two.result["returns"], None]
    assert run.result["return"] == two.result["return"]


@pytest.mark.slow
def test_a_run_of_an_earlier_format_can_grow():
    shutil.copytree(FORMAT_2 / "own-lambda", "run")
    old = covey.load_run("run", trust=True)
    old_rows = old.metrics()
    old_ids = old.policy_ids
    seeds = old.experiment.seeds
    run = covey.resume("run", seeds=seeds + 1, trust=True)
    assert run.status == "finished" and run.policy_ids[:seeds] == old_ids
    assert [row for row in run.metrics() if row["seed"] < seeds] == old_rows
    toys.close(run.result["returns"][:seeds], old.result["returns"])
    assert covey.resume("run", total_steps=80).result["steps"] == 80


def test_a_monitor_reads_logs_and_finishes(two):
    run = train("run", 2, monitor=(monitor := Watcher(finish_at=64)))
    assert (run.status, run.result["steps"]) == ("finished", 64)
    assert [run_state.steps for run_state in monitor.seen] == [32, 64]
    last = monitor.seen[-1]
    for seed in (0, 1):
        toys.same(last.policy(seed), two.policy(seed, step=64))
        toys.same(last.policy(seed, best=True), run.policy(seed, best=True))
        expected = two.metrics(seed)[3]
        assert last.scores["return"][seed] == expected["eval/return"]
        assert run.metrics(seed)[-1] == expected | {"number": seed, "mine/step": 64}

    last.log({"scalar": jnp.float32(1)})
    for numbers in ({"loss": 1}, {"eval/mine": 1}, {"mine": [1, 2, 3]}, {"mine": "text"}):
        with pytest.raises(InputError, match=f"log: .*'{next(iter(numbers))}'"):
            last.log(numbers)
    with pytest.raises(InputError, match=r"seed: this evaluation has the seeds \[0, 1\], not 2"):
        last.policy(2)

    # This is what a kill during the final evaluation leaves.
    record = json.loads(Path("run/run.json").read_text())
    del record["result"]
    Path("run/run.json").write_text(json.dumps(record | {"status": "running"}))
    again = covey.resume("run")
    assert (again.result["steps"], again.scores()) == (64, run.scores())


@pytest.mark.slow
def test_a_run_that_finished_early_grows_to_that_step_and_goes_on_with_a_new_total():
    train("grown", 2, "log.trackers=[tensorboard]", monitor=Watcher(64))
    grown = covey.resume("grown", seeds=4, monitor=(monitor := Watcher(32)))
    assert [(each.steps, each.seeds) for each in monitor.seen] == [(32, [2, 3]), (64, [2, 3])]
    assert_same_run(grown, train("whole", 4, "log.trackers=[tensorboard]", monitor=Watcher(64)))
    for seed in range(4):
        (events,) = Path(f"grown/tensorboard/seed-{seed}").iterdir()
        assert events.read_bytes().count(b"mine/step") == 2
    assert covey.resume("grown", total_steps=96).result["steps"] == 96


@pytest.mark.slow
def test_a_study_trains_a_run_again_once_its_pool_has_gained_seeds():
    methods = {
        "sp": "ppo",
        "br": {"preset": "ppo", "algo.pool": {"members": "out/lever/sp", "blocks": 2}},
    }
    covey.study(methods, [*SMALL, "seeds=1"], out="out")
    with pytest.warns(UserWarning, match="the runs in its pool have gained seeds"):
        covey.study(methods, [*SMALL, "seeds=2"], out="out")
    run = covey.load_run("out/lever/br")
    assert (run.status, len(run.experiment.algo.pool.members)) == ("finished", 2)
    assert covey.load_run("out/.outdated/lever/br-1").experiment.seeds == 1


@pytest.mark.slow
def test_new_seeds_that_train_with_other_versions_are_warned_of(two):
    folder = RunFolder(shutil.copytree(two.path, Path("run")))
    folder.write_record(folder.read_record() | {"versions": {"jax": "0.1"}})
    with pytest.warns(UserWarning, match=r"and its first 2 with 0\.1"):
        covey.resume("run", seeds=3)


@pytest.mark.slow
def test_a_monitor_cannot_take_the_name_of_a_metric_that_has_no_samples_yet():
    class LogLoss(covey.Monitor):
        def evaluated(self, run_state):
            self.steps = run_state.steps
            run_state.log({"loss": 1.0})

    settings = [*SMALL[:-2], "algo.warmup_steps=100", "algo.replay.window=2"]
    with pytest.raises(InputError, match="rename 'loss'"):
        covey.train("iql", settings, out="run", monitor=(monitor := LogLoss()))
    assert monitor.steps == 32
