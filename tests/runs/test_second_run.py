"""A run is right after a failed resume, an edit to the user's code, or a trip through a file."""

import importlib
import shutil
import sys
import warnings
from functools import partial
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import toys
from mpe2 import simple_spread_v4
from stored_runs import FORMAT_2, contents

import covey
from covey.config.loading import commented_yaml
from covey.envs.identity import task_id
from covey.envs.spread import Spread
from covey.planning.plan import read_plan
from covey.runs.code import sources_in_use, user_sources
from covey.runs.opponents import load_opponents
from covey.runs.references import PolicyLoader
from covey.training.evaluations import RunEvaluations
from covey.training.programs import Programs

pytestmark = pytest.mark.filterwarnings("ignore::covey.LearningWarning")
BRIEF = ["total_steps=16", "shards=1", "algo.num_envs=2", "algo.rollout_steps=4"]
BRIEF += ["eval.points=1", "eval.episodes=2", "algo.network.layers=[4]", "algo.network.memory=none"]


def fail(*arguments, **keywords):
    raise RuntimeError("a fault")


@pytest.mark.parametrize(
    ("owner", "method", "total"),
    [
        (RunEvaluations, "__init__", 64),
        (RunEvaluations, "final", 64),
        (RunEvaluations, "periodic", 72),
        (Programs, "train", 72),
    ],
)
def test_a_resume_that_fails_before_it_trains_changes_nothing(owner, method, total, monkeypatch):
    shutil.copytree(FORMAT_2 / "own-lambda", "run")
    before = contents("run")
    monkeypatch.setattr(owner, method, fail)
    with pytest.raises(RuntimeError, match="a fault"):
        covey.resume("run", total_steps=total, trust=True)
    assert contents("run") == before


def test_a_resume_records_each_change_of_the_total():
    shutil.copytree(FORMAT_2 / "own-lambda", "run")
    assert covey.resume("run", trust=True).resumed_totals == []
    covey.resume("run", total_steps=72)
    assert covey.resume("run").resumed_totals == [{"step": 64, "from": 64, "to": 72}]


@pytest.mark.parametrize("name", ["WithLambda", "WithClip"])
def test_an_algorithms_settings_may_have_the_names_of_coveys(name):
    covey.train(f"py:stored_algorithms:{name}", BRIEF, env=toys.Ticker(), out="run")
    assert covey.load_run("run").evaluate(env=toys.Ticker())["return"] == 3


@pytest.mark.parametrize(
    "changes",
    [
        "env.id=kuhn algo.entropy_weight=0.01",
        "env.id=kuhn",
        "env.id=kuhn algo.self_play_entropy=0.3",
        "algo.entropy_weight=0.2",
        "env.id=gym:CartPole-v1",
        "env.id=gym:CartPole-v1 eval.episodes=128",
        "env.id=gym:CartPole-v1 eval.points=20",
        "env.id=kuhn eval.metric=exploitability",
    ],
)
def test_a_printed_config_trains_as_its_preset_does(changes):
    Path("printed.yaml").write_text(commented_yaml(covey.load_experiment("ppo")), "utf-8")
    from_file = covey.load_experiment("printed.yaml", changes.split())
    assert from_file == covey.load_experiment("ppo", changes.split())


@pytest.mark.parametrize(
    ("changes", "sign"),
    [("exploitability", -1), ("exploitability eval.mode=max", 1), ("players/random/loss_rate", -1)],
)
def test_the_best_policy_is_the_least_exploitable(changes, sign):
    assert covey.load_experiment("ppo", f"eval.metric={changes}".split()).eval.sign == sign


def test_a_typed_entropy_weight_holds_in_self_play_from_a_printed_config():
    Path("printed.yaml").write_text(commented_yaml(covey.load_experiment("ppo")), "utf-8")
    experiment = covey.load_experiment("printed.yaml", ["env.id=kuhn", "algo.entropy_weight=0.01"])
    assert covey.Trainer(experiment).learner.config.entropy_weight == 0.01


@pytest.fixture
def modules(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    Path("lab").mkdir()
    Path("lab/__init__.py").touch()
    Path("lab/unused.py").touch()
    Path("lab/rewards.py").write_text("REWARD = 1.0\n")
    Path("lab/task.py").write_text(
        "import covey\nfrom toys import Ticker\nfrom . import rewards\n"
        "def make(): return Ticker(reward=rewards.REWARD)\n"
    )
    yield
    for name in ("lab", "lab.task", "lab.rewards"):
        sys.modules.pop(name, None)


def test_the_users_code_is_what_the_settings_name_and_all_that_it_imports(modules):
    sources = user_sources({"env": "py:lab.task:make", "optimiser": "py:optax:lion"})
    assert sources.keys() == {"lab/__init__.py", "lab/task.py", "lab/rewards.py", "toys.py"}
    assert "lab" not in sys.modules


def test_a_run_keeps_its_code_and_says_when_that_has_changed(modules):
    run = covey.train("py:stored_algorithms:Idle", BRIEF, env="py:lab.task:make", out="run")
    Path("lab/rewards.py").write_bytes(b"REWARD = 1.0\r\n")
    with warnings.catch_warnings(action="error"):
        covey.load_run("run").runnable()

    Path("lab/rewards.py").write_text("REWARD = 2.0\n")
    with pytest.warns(match="lab/rewards.py changed after run was trained"):
        covey.load_run("run").evaluate()
    assert sources_in_use("py:lab.task:make")["lab/rewards.py"] == b"REWARD = 1.0\n"
    importlib.reload(sys.modules["lab.rewards"])
    with pytest.warns(match="lab/rewards.py changed"):
        covey.resume("run", total_steps=24)
    assert Path("run/code/0/lab/rewards.py").read_text() == "REWARD = 1.0\n"
    assert Path("run/code/16/lab/rewards.py").read_text() == "REWARD = 2.0\n"
    Path("lab/rewards.py").write_text("REWARD = 1.0\n")
    assert run.changed_code() == ["lab/rewards.py"]  # It has now trained with both.


def test_environment_objects_share_an_identifier_only_if_they_are_alike():
    def made(name):
        return lambda: gymnasium.make(name)

    def changed():
        env = simple_spread_v4.parallel_env()
        env.unwrapped.max_cycles = 7
        return env

    def objects():
        return [
            Spread(),
            covey.make_env("spread", {"horizon": 5}),
            toys.Ticker(reward=np.ones(1)),
            toys.Ticker(reward=np.zeros(1)),
            toys.Ticker,
            partial(toys.Ticker, 4),
            made("CartPole-v1"),
            made("Acrobot-v1"),
            simple_spread_v4.parallel_env(),  # It draws a first state as it is made.
            simple_spread_v4.parallel_env(N=2),
            changed(),
            gymnasium.make("Pendulum-v1"),
            gymnasium.make("Pendulum-v1", g=3.0),
        ]

    identifiers = [task_id(env) for env in objects()]
    assert identifiers == [task_id(env) for env in objects()]
    assert len(set(identifiers)) == len(identifiers)
    assert identifiers[0].startswith("Spread-") and identifiers[-1].startswith("PendulumEnv-")


def test_a_run_with_one_seed_is_not_its_own_held_out_opponent():
    shutil.copytree(FORMAT_2 / "league", "copy")
    with pytest.raises(covey.InputError, match="no second seed to hold out"):
        covey.load_run(FORMAT_2 / "league").evaluate(against="copy")


def test_no_seed_meets_itself_when_another_has_failed(monkeypatch):
    run = covey.load_run(FORMAT_2 / "turn-based")
    experiment = run.runnable(eval={"against": run})
    run.experiment = experiment = experiment.model_copy(update={"seeds": 3})
    run.policy_ids = covey.load_run(run).policy_ids
    monkeypatch.setattr(PolicyLoader, "open", lambda *_: run)
    monkeypatch.setattr("covey.runs.opponents._check_opponent", lambda *_: None)
    monkeypatch.setattr(run, "live_seeds", lambda: [0, 2])
    monkeypatch.setattr(run, "read_policy", lambda seed, *_: seed)
    met = load_opponents(read_plan(experiment), run.spec, PolicyLoader(False), scored=run)
    assert met == {"turn-based": [2, 2, 0]}


def test_an_opponent_that_cannot_play_is_refused_before_anything_is_written(monkeypatch):
    monkeypatch.setattr(RunEvaluations, "__init__", fail)
    with pytest.raises(RuntimeError, match="a fault"):
        covey.train("py:stored_algorithms:Idle", BRIEF, env=toys.Ticker(), out="run")
    assert not Path("run").exists()
