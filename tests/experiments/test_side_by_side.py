"""A study's runs that train side by side are the runs that would have trained alone."""

import shutil
from pathlib import Path

import jax
import jax.numpy as jnp
import pytest
import toys
from jax.flatten_util import ravel_pytree
from stopping import StopAt, contents

import covey
from covey.algorithms.ppo.learner import PPO
from covey.training import side_by_side

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SMALL = ["env.id=lever", "total_steps=128", "seeds=1", "shards=1", "log.points=8"]
SMALL += ["eval.points=4", "eval.episodes=4", "algo.num_envs=4", "algo.rollout_steps=4"]
SMALL += ["algo.network.layers=[4]", "algo.network.memory=none"]
ONE_STEP = ["algo.epochs=1", "algo.minibatches=1"]
REPLAY = {"algo": {"batch_size": 4, "warmup_steps": 0, "replay": {"window": 2, "capacity": 200}}}


class StartsFromItsRate(PPO):
    def init(self, key):
        state = super().init(key)
        return state._replace(model=jax.tree.map(lambda x: x * (1 + self.config.lr), state.model))


class BranchesOnItsRate(PPO):
    def update(self, state, rollout, key, clock):
        state, metrics = super().update(state, rollout, key, clock)
        return state, metrics | {"is_fast": jnp.float32(1 if self.config.lr > 0.015 else 0)}


class EachStopsAt(StopAt):
    def for_parallel_run(self):
        return StopAt(self.limit)


@pytest.fixture
def joined(monkeypatch):
    """Skip the report, and list the numbers of runs that joint programs were made for."""

    def report(sources, out, progress):
        out.with_suffix(".tex").touch()
        return [out, out.with_suffix(".tex")]

    def note(programs, one_run, runs):
        make(programs, one_run, runs)
        sizes.append(runs)

    sizes = []
    make = side_by_side._JointPrograms.__init__
    monkeypatch.setattr("covey.experiments.study.report", report)
    monkeypatch.setattr(side_by_side._JointPrograms, "__init__", note)
    return sizes


def study(rates, *overrides, method="ppo", out="out", **how):
    overrides = [*SMALL, *(ONE_STEP if method != "iql" else []), *overrides]
    result = covey.study(method, overrides, grid={"algo.lr": rates}, out=out, **how)
    return result["runs"]


def assert_equals_run_alone(path):
    run = covey.load_run(path)
    alone = covey.train(run.experiment, out="alone")
    assert contents(run.path) == contents(alone.path)
    assert (run.scores(), run.scores(best=True)) == (alone.scores(), alone.scores(best=True))
    assert run.policy_ids == alone.policy_ids
    shutil.rmtree("alone")


@pytest.mark.slow
def test_a_grid_compiles_once_and_each_run_resumes_alone(joined):
    runs = study([0.01, 0.02, 0.03], monitor=EachStopsAt(48))
    assert joined == [3] and [run["status"] for run in runs] == ["unfinished"] * 3
    covey.resume(runs[1]["path"])
    assert_equals_run_alone(runs[1]["path"])


@pytest.mark.slow
def test_a_grid_resumes_and_grows_side_by_side(joined):
    study([0.01, 0.02], "seeds=2", method="iql", monitor=EachStopsAt(48), **REPLAY)
    study([0.01, 0.02], "seeds=2", method="iql", **REPLAY)
    runs = study([0.01, 0.02], "seeds=4", method="iql", **REPLAY)
    assert joined == [2, 2, 2] and [run["status"] for run in runs] == ["finished"] * 2
    assert_equals_run_alone(runs[1]["path"])


@pytest.mark.slow
def test_the_others_go_on_when_one_run_diverges_and_one_finishes_early(joined):
    class FinishOne(covey.Monitor):
        def for_parallel_run(self):
            return FinishOne()

        def started(self, path, experiment, record):
            self.rate = experiment.algo.lr

        def evaluated(self, run_state):
            if self.rate == 0.01 and run_state.steps == 96:
                run_state.finish()

    runs = study([1e38, 0.01, 0.02], monitor=FinishOne())
    assert [run["status"] for run in runs] == ["failed", "finished", "finished"]
    assert covey.load_run(runs[0]["path"]).status == "diverged"
    assert joined == [3, 1]
    assert_equals_run_alone(runs[2]["path"])
    assert study([1e38, 0.01, 0.02]) == runs and joined == [3, 1]
    assert covey.load_run(runs[1]["path"]).result["steps"] == 96


@pytest.mark.slow
@pytest.mark.parametrize("name", ["StartsFromItsRate", "BranchesOnItsRate"])
def test_an_algorithm_that_needs_its_numbers_as_constants_trains_alone(joined, name):
    runs = study([0.01, 0.02], method=f"py:test_side_by_side:{name}")
    assert_equals_run_alone(runs[1]["path"])


def test_a_wrong_limit_is_refused():
    with pytest.raises(covey.InputError, match="--side-by-side: should be 1 or more"):
        study([0.01], side_by_side=0)
    assert not Path("out").exists()


@pytest.mark.slow
def test_runs_with_shards_and_a_pool_train_side_by_side(joined):
    covey.train("ppo", [*SMALL, *ONE_STEP], out="partner")
    runs = study([0.01, 0.02, 0.03, 0.04], "shards=2", "algo.pool={members: partner, blocks: 2}")
    assert joined == [4]
    # Here a seed's shards share one device, and alone each has its own, so they round differently.
    run = covey.load_run(runs[2]["path"])
    alone = covey.train(run.experiment, out="alone")
    toys.close(ravel_pytree(run.policy())[0], ravel_pytree(alone.policy())[0])
    assert run.scores() == alone.scores()
