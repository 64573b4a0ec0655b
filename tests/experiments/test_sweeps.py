"""Sweeps: their logic, on a made-up trainer with a known best, and then on real runs."""

import json
import shutil
import sqlite3
import warnings
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from commands import TINY, finish, launch, wait_until
from gymnasium.envs.toy_text import FrozenLakeEnv
from gymnasium.wrappers import TimeLimit
from paths import SUPPORT
from pretend_training import OLD_QUEUES, OLD_SETTINGS, Pretender
from stopping import StopAt

import covey
from covey import InputError
from covey.config.space import Range, parse_space
from covey.core.errors import StorageError
from covey.envs.games import lever

SHORT = ["total_steps=6", "algo.num_envs=1", "algo.rollout_steps=1", "eval.points=6", "seeds=2"]


@pytest.fixture
def pretender(monkeypatch):
    return Pretender(monkeypatch)


@pytest.fixture
def played(pretender):
    return pretender.steps


def sweep(*space, **options):
    return covey.sweep("vdn", [*SHORT, *space], **{"out": "sweep"} | options)


def outcomes(result):
    return {trial["settings"]["algo.gamma"]: trial["status"] for trial in result["trials"]}


def test_with_mode_min_the_lowest_score_wins(played):
    result = sweep("algo.gamma=.2,.6,.7", "eval.mode=min")
    assert [trial["settings"]["algo.gamma"] for trial in result["trials"]] == [0.2, 0.7, 0.6]
    assert covey.load_experiment(result["best"]).algo.gamma == 0.2


def test_a_kill_while_the_journal_was_written_does_not_hold_the_sweep_up(played):
    sweep("algo.gamma=.2,.6", trials=1)
    Path("sweep/study.log.lock").touch()  # As Optuna's own lock is left.
    with Path("sweep/study.log").open("a") as journal:
        journal.write('{"op_code": 4, "wor')
    assert outcomes(sweep("algo.gamma=.2,.6")) == {0.2: "finished", 0.6: "finished"}


def test_folders_that_look_like_numbers_stay_text():
    assert parse_space(["init_from=001,2024.10"], None)[1] == {"init_from": ['"001"', '"2024.10"']}


def test_a_space_is_read_from_a_file_and_the_command_line():
    text = "\ufeffalgo:\r\n  lr: LOG:1e-4..1e-2\r\n  gamma: [0.9, 99e-2]\r\nseeds: [1, 2]\r\n"
    Path("space.yaml").write_text(text, "utf-8", newline="")
    fixed = ["seeds=3", "algo.network.head_layers=[4,4]", "env.id='a,b'", "env.options.f=../x"]
    varied = ["algo.network.layers=[8],[8,8]", "env.options.x=-1.5..2", "algo.name=vdn,qmix"]
    assert parse_space(fixed + varied, "space.yaml") == (
        fixed,
        {
            "algo.lr": Range(1e-4, 1e-2, log=True),
            "algo.gamma": ["0.9", "0.99"],
            "algo.network.layers": ["[8]", "[8, 8]"],
            "env.options.x": Range(-1.5, 2, log=False),
            "algo.name": ['"vdn"', '"qmix"'],
        },
    )


def test_a_grid_prunes_poor_trials_survives_divergence_and_writes_the_best(played):
    with pytest.warns(UserWarning, match="trial-1 failed"):
        result = sweep("algo.gamma=.5,1,.4,.8,.1,.6", search="grid")
    assert outcomes(result) == dict.fromkeys((0.6, 0.5, 0.4, 0.8), "finished") | {
        1: "diverged",
        0.1: "pruned",
    }
    assert max(step for name, step in played if name == "trial-4") == 2
    best = covey.load_experiment(result["best"])
    assert (best.algo.gamma, best.seeds, result["trials"][0]["score"]) == (0.6, 2, 0)


def test_a_few_choices_are_each_tried_once(played):
    assert len(sweep("algo.gamma=.5,.6")["trials"]) == 2


def test_a_bayesian_search_approaches_the_best(played):
    result = sweep("algo.gamma=0..1", trials=25, prune=False)
    late = [t["score"] for t in result["trials"] if int(t["path"].split("-")[-1]) >= 10]
    assert len(late) == 15 and sum(late) / 15 > -0.16  # At random, −0.26 ± 0.04.


def test_a_range_takes_its_settings_type(played):
    (trial,) = sweep("algo.gamma=0..1", "algo.batch_size=log:1..1e2", trials=1)["trials"]
    assert list(map(type, trial["settings"].values())) == [float, int]


@pytest.mark.parametrize("storage", [None, "sqlite:///study.db"])
def test_an_interrupted_sweep_goes_on_within_its_trial(played, storage):
    options = {"trials": 2, "storage": storage}
    assert sweep("algo.gamma=0..1", monitor=StopAt(4), **options)["best"] is None
    result = sweep("algo.gamma=0..1", **options)
    assert list(outcomes(result).values()) == ["finished"] * 2
    assert len(played) == len(set(played)) == 12
    assert sweep("algo.gamma=0..1", **options) == result and len(played) == 12
    with pytest.raises(InputError, match=r"algo\.lr: the sweep in sweep began with"):
        sweep("algo.gamma=0..1", "algo.lr=0.5", **options)
    with pytest.raises(InputError, match="trials of another study"):
        sweep("algo.gamma=0..1", storage="sqlite:///other.db")


@pytest.mark.parametrize(
    ("url", "message"),
    [("study.db", "sqlite:///study.db"), ("sqlite://me:pass@word@here/a", "password as %40.$")],
)
def test_a_mistyped_database_is_refused_with_the_fix(url, message):
    with pytest.raises(InputError, match=message):
        sweep("algo.gamma=0..1", storage=url)


def test_a_database_that_fails_in_a_trial_gives_one_message_and_loses_nothing(played):
    def rename(old, new):
        with closing(sqlite3.connect("study.db")) as database:
            database.execute(f"ALTER TABLE {old} RENAME TO {new}")

    class Breaker(covey.Monitor):
        def progressed(self, steps, rows):
            if steps == 3:
                rename("trials", "away")

    options = {"trials": 1, "storage": "sqlite:///study.db"}
    with pytest.raises(StorageError, match=r"database failed.*no such table: trials$"):
        sweep("algo.gamma=0..1", monitor=Breaker(), **options)
    rename("away", "trials")
    assert list(outcomes(sweep("algo.gamma=0..1", **options)).values()) == ["finished"]
    assert len(played) == len(set(played)) == 6


def test_a_study_file_that_a_full_disk_cut_short_still_opens(played, monkeypatch):
    monkeypatch.delattr("os.pread", raising=False)  # Windows has none.
    sweep("algo.gamma=0..1", trials=1)
    with Path("sweep/study.log").open("ab") as file:
        file.write(b'{"op_code":4,"worker')
    for _ in range(2):
        assert list(outcomes(sweep("algo.gamma=0..1", trials=2)).values()) == ["finished"] * 2


def test_workers_share_the_trials(played):
    def work(_):
        return sweep("algo.gamma=.1,.2,.3", "algo.double_q=true,false", search="grid", prune=False)

    with ThreadPoolExecutor(3) as workers:
        list(workers.map(work, range(3)))
    assert len(played) == len(set(played)) == 36
    assert len({str(trial["settings"]) for trial in work(0)["trials"]}) == 6


@pytest.mark.parametrize(
    ("space", "options", "message"),
    [
        ("seed=1", {}, "something to search"),
        ("algo.gama=.1,.2", {}, "algo.gamma"),
        ("algo.gamma=.5,2", {}, "algo.gamma"),
        ("algo.gamma=0..2", {}, "algo.gamma"),
        ("algo.lr=log:0..1", {}, "above 0"),
        ("algo.gamma=0..1", {"search": "grid"}, "needs choices"),
        ("algo.gamma=0..1", {"search": "bayes"}, "bayesian"),
        ("algo.gamma=0..1 env.id=sprad", {}, "spread"),
        ("algo.gamma=0..1 eval.metric=wins", {}, "eval.metric"),
        ("algo.gamma=0..1", {"out": SUPPORT}, "neither empty nor a sweep"),
        ("seed=1", {"space": {"algo.lr": 0.1}}, "list of choices"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(space, options, message):
    with pytest.raises(InputError, match=message):
        sweep(*space.split(), **options)
    assert not list(Path().iterdir())


def test_a_grid_of_a_million_points_is_refused(played):
    space = {f"algo.{name}": list(range(1, 101)) for name in ("lr", "adam_eps", "reward_scale")}
    with pytest.raises(InputError, match=r"--search grid: .* 1,000,000 .* limit is 10,000"):
        sweep(space=space, search="grid")
    assert not Path("sweep").exists()


@pytest.mark.parametrize(("space", "fresh"), [("seed=4", 5), ("seed=0,1,2", 3)])
def test_the_best_settings_have_a_seed_that_no_trial_had(played, space, fresh):
    best = covey.load_experiment(sweep("algo.gamma=.2,.6", space, prune=False)["best"])
    assert (best.seed, best.algo.gamma) == (fresh, 0.6)


@pytest.mark.parametrize(
    ("settings", "metric", "score"),
    [("env.id=kuhn", "players/return", 100), ("eval.metric=episode_length", "episode_length", 7)],
)
def test_a_trials_score_is_its_objective(played, settings, metric, score):
    result = covey.sweep("ppo", [settings, "algo.gamma=.5,.6"], out="sweep")
    assert result["metric"] == metric
    assert [trial["score"] for trial in result["trials"]] == [score, score]


def test_an_unexpected_exception_costs_one_trial_which_is_tried_again_last(pretender):
    def crash(experiment):
        if experiment.algo.gamma == 0.6:
            raise ZeroDivisionError("in the user's code")

    pretender.before_step = crash
    for trials in (2, 3):
        with pytest.warns(UserWarning, match="(?s)trial-0 failed.*ZeroDivisionError"):
            result = sweep("algo.gamma=.6,.5,.4,.3", trials=trials, prune=False)
    assert outcomes(result) == {0.6: "failed", 0.5: "finished", 0.4: "finished"}

    pretender.before_step = lambda experiment: None
    pretender.steps.clear()
    result = sweep("algo.gamma=.6,.5,.4,.3", prune=False)
    assert [name for name, step in pretender.steps if step == 1] == ["trial-4", "trial-0"]
    assert set(outcomes(result).values()) == {"finished"} and len(result["trials"]) == 4
    assert covey.load_experiment(result["best"]).algo.gamma == 0.6


def test_settings_that_do_not_go_together_are_a_refused_trial(played):
    with pytest.warns(UserWarning, match="algo.lr_final"):
        result = sweep("algo.lr_schedule=linear,exponential", "algo.lr_final=1e-5,0")
    assert [trial["status"] for trial in result["trials"]] == ["finished"] * 3 + ["refused"]


def test_scores_from_code_that_has_changed_are_not_reused(played, monkeypatch):
    monkeypatch.syspath_prepend(".")
    Path("swept_memory.py").write_text("GAIN = 1\n")
    settings = "algo.gamma=.5,.6", "algo.network.memory=py:swept_memory:make"
    sweep(*settings, trials=1)
    Path("swept_memory.py").write_text("GAIN = 2\n")
    with pytest.raises(InputError, match=r"the code in swept_memory\.py has changed"):
        sweep(*settings)
    Path("swept_memory.py").write_text("GAIN = 1\n")
    assert outcomes(sweep(*settings)) == {0.5: "finished", 0.6: "finished"}


def test_another_environment_object_is_refused(played):
    sweep("algo.gamma=.5,.6", trials=1, env=lever.make(noise=1))
    with pytest.raises(InputError, match=r"^env: .*trial-0 began with"):
        sweep("algo.gamma=.5,.6", env=lever.make(noise=2))
    assert len(sweep("algo.gamma=.5,.6", env=lever.make(noise=1))["trials"]) == 2


@pytest.mark.slow
def test_a_gymnasium_object_is_compared_by_more_than_its_class(played):
    def sweep_lake(**options):
        env = TimeLimit(FrozenLakeEnv(**options), max_episode_steps=100)
        return sweep("algo.gamma=.5,.6", trials=1, env=env)

    first = sweep_lake()
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "env: this object")
        assert sweep_lake() == first
    with pytest.raises(InputError, match=r"^env: .*trial-0 began with observation"):
        sweep_lake(map_name="8x8")
    with pytest.warns(UserWarning, match="this object holds other values"):
        assert sweep_lake(is_slippery=False) == first


def test_a_sweep_of_format_2_goes_on_as_it_began(played):
    shutil.copytree(OLD_QUEUES / "sweep", "sweep")
    settings = ["env.id=lever", *OLD_SETTINGS, "algo.lr=1e-3,2e-3,3e-3"]
    with pytest.raises(InputError, match=r"algo\.gamma: .*trial-0 began with 0\.99, not 0\.5"):
        covey.sweep("ppo", [*settings, "algo.gamma=.5"], out="sweep")
    old, new = covey.sweep("ppo", settings, out="sweep", trials=2)["trials"]
    assert old["score"] == pytest.approx(0.163769) == np.mean(old["scores"])
    assert {name for name, _ in played} == {"trial-1"} and new["settings"] == {"algo.lr": 0.002}
    experiment = covey.load_run(new["path"]).experiment
    assert experiment.env.format == 2
    assert experiment.algo.gae_lambda == 0.95 and not experiment.algo.network.layer_norm
    trials = covey.sweep("ppo", settings, out="sweep")["trials"]
    rates = {covey.load_run(trial["path"]).experiment.algo.lr for trial in trials}
    assert rates == {1e-3, 2e-3, 3e-3}  # The last is today's default, and stays as it was typed.


@pytest.mark.slow
def test_real_workers_finish_a_killed_trial_and_the_best_config_trains_to_its_score():
    command = ["sweep", *TINY, "total_steps=3e4", "algo.lr=1e-3,1e30,1e-5", "--search", "grid"]
    killed = launch(*command)
    wait_until(killed, lambda: any(Path("runs/sweep/trial-0").glob("policies/*")))
    killed.kill()
    killed.communicate()
    for worker in [launch(*command), launch(*command)]:
        finish(worker)
    lines = finish(launch(*command))[0].splitlines()
    assert len(lines) == 5 and lines[2].split()[0] == "diverged"
    best = json.loads(finish(launch(*command, "--json"))[0])["trials"][0]
    again = finish(launch("train", "runs/sweep/best.yaml", "seed=0", "--json"))[0]
    assert json.loads(again)["return"] == pytest.approx(best["score"])
