"""Run folders through the Python API: what is written, and resuming from it."""

import asyncio
import errno
import json
import os
import shutil
from pathlib import Path

import jax
import numpy as np
import pytest
import toys
from made_runs import STORED
from paths import ROOT
from stopping import StopAt, contents
from toys import close, same

import covey
from covey import InputError
from covey.core.errors import StorageError
from covey.runs.checkpoints import Checkpoints
from covey.runs.folder import RunFolder

TINY = {"num_envs": 4, "rollout_steps": 4, "network": {"layers": [8], "memory_width": 8}}
Q = TINY | {"batch_size": 4, "warmup_steps": 0, "replay": {"window": 3, "capacity": 200}}
Q |= {"updates": 1, "lr": 1e-3, "epsilon_decay": 0.2}
SETTINGS = {
    "total_steps": 640,
    "seeds": 2,
    "env": {"options": {"horizon": 10}},
    "eval": {"points": 4, "episodes": 6},
    "log": {"points": 8},
}


def train(out, preset="qmix", stop=10**9, **changes):
    algo = TINY | {"minibatches": 2} if "ppo" in preset else Q
    return covey.train(preset, out=out, monitor=StopAt(stop), **SETTINGS | {"algo": algo} | changes)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("runs") / "whole")


@pytest.fixture
def copy(finished):
    return Path(shutil.copytree(finished.path, "moved"))


def test_the_folder_and_the_result(finished):
    record = json.loads((finished.path / "run.json").read_text())
    assert (record["format"], record["status"], len(record["devices"])) == (3, "finished", 4)
    assert record["spec"]["team_reward"] == "sum" and record["versions"]["jax"] == jax.__version__
    assert (record["steps_per_update"], record["uses_per_step"]) == (16, 0.75)
    assert finished.experiment.shards == 2
    result = finished.result
    assert (result["steps"], result["episodes"], result["episode_length"]) == (640, 60, 10)
    assert result["return"] == np.mean(result["returns"]) and len(set(result["returns"])) == 2


def test_the_log_has_every_metric_for_every_seed(finished):
    rows = finished.metrics(seed=1)
    assert [row["step"] for row in rows] == list(range(80, 641, 80))
    assert [row["step"] for row in rows if "eval/return" in row] == [160, 320, 480, 640]
    assert sum(row["train/episodes"] for row in rows) == 64
    names = "loss grad_norm learning_rate epsilon q_mean target_mean train/return eval/occupied"
    tails = {f"train/occupied{view}" for view in ("", "/mean", "/last_tenth", "/last_quarter")}
    assert set(names.split()) | tails <= rows[-1].keys()
    close([sum(rows[-1]["action_frequencies"]), sum(rows[-1]["credit"])], 1)


def test_saved_policies_score_what_the_run_reported(finished, copy):
    run = covey.load_run(copy)
    assert run.evaluate()["returns"] == finished.result["returns"]
    assert run.evaluate(best=True)["returns"] == finished.result["absolute"]["returns"]
    assert run.evaluate(episodes=7)["episodes"] == 7
    for seed, step in enumerate(finished.result["absolute"]["steps"]):
        scores = {
            row["step"]: row["eval/return"] for row in run.metrics(seed) if "eval/return" in row
        }
        assert scores[step] == max(scores.values())


def test_a_loaded_policy_is_the_trained_one_with_its_statistics(finished):
    saved = RunFolder(finished.path).checkpoints.load_newest()
    network = finished.policy(seed=1).network
    assert network.scalers[0].count == 640 * 3
    same(network.scalers[0].mean, saved["learner/online/agents/scalers/0/mean"][1, 0])
    same(network.body.memories[0].bias, saved["learner/online/agents/body/memories/0/bias"][1, 0])
    assert network.body.memories[0].bias.any()
    with pytest.raises(InputError, match="0 to 1"):
        finished.policy(seed=2)


def test_evaluating_elsewhere(finished):
    assert finished.evaluate(["env.options.horizon=3"], episodes=2)["episode_length"] == 3
    with pytest.raises(InputError, match=r"agents 3.*5"):
        finished.evaluate(["env.options.agents=5"])
    with pytest.raises(InputError, match=r"algo\.gamma"):
        finished.evaluate(["algo.gamma=0.5"])


def test_stopping_moving_and_resuming_changes_nothing(finished):
    stopped = train("first", stop=40)
    assert (stopped.status, stopped.result) == ("interrupted", None)
    shutil.move("first", "second")
    assert covey.resume("second", monitor=StopAt(400)).status == "interrupted"
    resumed = covey.resume("second")
    assert contents(resumed.path) == contents(finished.path)
    assert resumed.result["absolute"] == finished.result["absolute"]


@pytest.mark.slow
def test_ppo_resumes_exactly():
    train("halves", "mappo", stop=200)
    assert contents(covey.resume("halves").path) == contents(train("whole", "mappo").path)


def test_a_damaged_checkpoint_costs_only_the_work_since_the_one_before(finished):
    train("run", stop=100)
    covey.resume("run", monitor=StopAt(400))
    newest = Path("run/checkpoints") / str(RunFolder("run").checkpoints.steps()[-1])
    for file in newest.rglob("*"):
        if file.is_file():
            file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    with Path("run/metrics.jsonl").open("a") as log:
        log.write('{"step": 48')
    with pytest.warns(UserWarning, match="damaged"):
        assert contents(covey.resume("run").path) == contents(finished.path)


@pytest.mark.slow
def test_a_run_that_died_before_its_first_checkpoint_starts_again(finished):
    class Crash(covey.Monitor):
        def progressed(self, steps, rows):
            if rows:
                raise OSError

    with pytest.raises(OSError):
        covey.train(finished.experiment, out="run", monitor=Crash())
    assert covey.load_run("run").status == "failed"
    assert contents(covey.resume("run").path) == contents(finished.path)


def test_a_run_whose_checkpoints_were_deleted_is_not_overwritten(copy):
    shutil.rmtree(copy / "checkpoints")
    with pytest.raises(InputError, match="would overwrite"):
        covey.resume(copy, total_steps=2000)
    assert len(covey.load_run(copy).metrics()) == 16


@pytest.mark.slow
def test_a_run_cut_down_to_where_it_stopped_keeps_that_policy_as_its_best():
    train("run", stop=16)
    result = covey.resume("run", total_steps=16).result
    assert result["absolute"]["steps"] == [16, 16]
    assert result["absolute"]["returns"] == result["returns"]


def test_a_new_total_stretches_the_schedules(copy):
    before = covey.load_run(copy).metrics(seed=0)
    run = covey.resume(copy, total_steps=6400)
    after = run.metrics(seed=0)
    assert run.result["steps"] == run.experiment.total_steps == 6400
    assert after[:8] == before
    assert after[8]["epsilon"] > 0.4 > before[-1]["epsilon"]
    assert after[8]["learning_rate"] > 8e-4 > 1e-4 > after[-1]["learning_rate"]


@pytest.mark.slow
def test_a_run_moved_to_fewer_devices_keeps_its_shards(finished, monkeypatch):
    train("run", stop=200)
    monkeypatch.setattr(jax, "devices", lambda: jax.local_devices()[:1])
    run = covey.resume("run")
    assert run.experiment.shards == 2
    weights = [r.policy(1).network.body.dense.layers[0].weight for r in (run, finished)]
    close(*weights, 1e-4)


def rewrite_checkpoint(path, change):
    checkpoints = RunFolder(path).checkpoints
    saved = checkpoints.load_newest()
    shutil.rmtree(checkpoints.path)
    checkpoints.save(1, change(saved))
    return saved


def test_steps_are_counted_past_32_bits(copy):
    rollouts = 2**31 // 16 - 7
    rewrite_checkpoint(
        copy, lambda saved: saved | {"rollouts": np.full((2, 2), rollouts, np.int32)}
    )
    run = covey.resume(copy, total_steps=16 * rollouts + 256)
    last = run.metrics(seed=0)[-1]
    assert run.result["steps"] == last["step"] == 2_147_483_792
    assert RunFolder(copy).checkpoints.steps()[-1] == 2_147_483_792
    close(last["epsilon"], 0.05)


@pytest.mark.slow
def test_environment_state_that_no_longer_loads_is_begun_afresh(copy):
    def rename(saved):
        retired = {f"metrics/train/gone/{part}": np.ones(2) for part in ("total", "weight")}
        return {name.replace("velocity", "speed"): x for name, x in saved.items()} | retired

    before = rewrite_checkpoint(copy, rename)
    with pytest.warns(UserWarning, match="so they begin new episodes"):
        covey.resume(copy, total_steps=656)
    after = RunFolder(copy).checkpoints.load_newest()
    close(after["learner/optimiser/count"], before["learner/optimiser/count"] + 1)
    close(after["collector/envs/episode"], 0)


@pytest.mark.parametrize(
    ("overrides", "message"), [("algo.lr=0.1", "only change total_steps"), ("total_steps=5", "640")]
)
def test_resume_refuses_other_changes_and_touches_nothing(copy, overrides, message):
    config = (copy / "config.yaml").read_bytes()
    with pytest.raises(InputError, match=message):
        covey.resume(copy, [overrides])
    assert (copy / "config.yaml").read_bytes() == config and covey.load_run(copy).result


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("run.json", None, "run.json is missing or damaged"),
        ("run.json", b'{"format": 1', "run.json is missing or damaged"),
        ("run.json", b"[]", "run.json is missing or damaged"),
        ("run.json", b'{"format": 99}', "newer covey"),
        ("config.yaml", None, "config.yaml"),
        ("config.yaml", b"", "config.yaml is missing or damaged"),
        (
            "policies/seed-0/final.safetensors",
            b"\0" * 20,
            "final.safetensors is missing or damaged",
        ),
    ],
)
def test_a_damaged_file_is_named(copy, name, content, message):
    (copy / name).unlink() if content is None else (copy / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        covey.load_run(copy).policy()


def test_checkpoints_that_are_all_damaged_or_do_not_fit_are_refused(copy):
    config = copy / "config.yaml"
    config.write_text(config.read_text().replace("memory_width: 8", "memory_width: 9"))
    with pytest.raises(InputError, match=r"does not fit config\.yaml"):
        covey.resume(copy)
    for file in copy.glob("checkpoints/*/*"):
        shutil.rmtree(file) if file.is_dir() else file.unlink()
    with pytest.raises(InputError, match="every checkpoint is damaged"):
        covey.resume(copy)


def test_nothing_is_overwritten_and_a_folder_has_one_writer(copy):
    with pytest.raises(InputError, match="already holds a run"):
        train(copy)
    with pytest.raises(InputError, match="not an empty folder"):
        train(copy / "policies")
    with pytest.raises(InputError, match="not an empty folder"):
        train(copy / "run.json")
    with RunFolder(copy).writing(), pytest.raises(InputError, match="another process"):
        covey.resume(copy)


@pytest.mark.slow
def test_no_return_is_logged_before_an_episode_ends_and_an_object_must_be_passed_again():
    env = toys.Ticker(100, reward=-1)
    changes = {"algo": Q | {"num_envs": 1, "rollout_steps": 16}, "seeds": 1, "total_steps": 128}
    train("run", stop=32, env=env, **changes)
    with pytest.raises(InputError, match="Pass it again"):
        covey.resume("run")
    rows = covey.resume("run", env=env).metrics()
    assert [row.get("train/return") for row in rows] == [None] * 6 + [-100, None]


@pytest.mark.parametrize(("checkpoint_seconds", "kept"), [(1e-9, range(1, 400)), (1e9, [0])])
def test_a_nan_stops_the_run_and_leaves_a_good_checkpoint(checkpoint_seconds, kept):
    with pytest.raises(covey.DivergedError, match="NaN"):
        train(
            "run",
            env=toys.Poisoned(100),
            seeds=1,
            total_steps=4000,
            log={"checkpoint_seconds": checkpoint_seconds},
        )
    run, checkpoints = covey.load_run("run"), RunFolder("run").checkpoints
    assert run.status == "diverged" and checkpoints.steps()[-1] in kept
    learned = [v for k, v in checkpoints.load_newest().items() if k.startswith("learner/")]
    assert all(np.isfinite(leaf).all() for leaf in [*learned, *jax.tree.leaves(run.policy())])


@pytest.mark.slow
def test_the_users_own_encoder_memory_and_mixer_train_resume_and_load(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "examples")
    network = {"encoder": "py:own_parts:encoder", "memory": "py:own_parts:memory"}
    algo = Q | {"network": network, "mixer": {"factory": "py:own_parts:mixer"}}
    early = train("run", "vdn", stop=32, algo=algo, seeds=1).policy()
    run = covey.resume("run")
    late = run.policy()
    assert all((a != b).any() for a, b in zip(*map(jax.tree.leaves, (early, late)), strict=True))
    assert len(set(run.metrics()[-1]["credit"])) == 3
    assert late.act(np.zeros((3, 18)), late.initial_memory())[0].shape == (3,)


@pytest.mark.parametrize("name", ["lr[0.1]", "a**b", "what?", "a\\b", "100% #é"])
def test_a_checkpoint_is_whole_in_a_folder_of_any_name(name):
    arrays = {"a/b": np.arange(5.0)}
    checkpoints = Checkpoints(Path(name, "checkpoints"))
    checkpoints.save(7, arrays)
    assert (checkpoints.path / "7" / "manifest.ocdbt").exists()
    same(checkpoints.load_newest(), arrays)
    same(Checkpoints(Path(name).rename("moved") / "checkpoints").load_newest(), arrays)


def test_a_checkpoint_that_lacks_its_index_is_read_unchanged_also_in_a_notebook():
    stored = STORED / "brackets/checkpoints"
    copy = shutil.copytree(stored, Path("lr[0.1]"))
    before = sorted(copy.rglob("*"))
    assert not any(copy.glob("*/manifest.ocdbt"))

    async def cell():
        return Checkpoints(copy).load_newest()

    assert "key" in asyncio.run(cell()) and sorted(copy.rglob("*")) == before


def test_a_full_temporary_folder_is_not_taken_for_damage(monkeypatch):
    checkpoints = Checkpoints(STORED / "brackets/checkpoints")

    async def refused(*arguments, **options):
        raise ValueError("RESOURCE_EXHAUSTED: Failed writing [os_error_code='28']")

    merge = "orbax.checkpoint.type_handlers.merge_ocdbt_per_process_files"
    for name, fault in ((merge, refused), ("tempfile.mkdtemp", full)):
        with monkeypatch.context() as patch, pytest.raises(StorageError, match="temporary folder"):
            patch.setattr(name, fault)
            checkpoints.load_newest()


def test_a_truncated_index_gives_one_warning_and_no_tracebacks(copy, monkeypatch):
    monkeypatch.setattr("sys.unraisablehook", (noise := []).append)
    checkpoints = RunFolder(copy).checkpoints
    shutil.copytree(checkpoints.path / "640", checkpoints.path / "656")
    os.truncate(checkpoints.path / "656/manifest.ocdbt", 20)
    with pytest.warns(UserWarning, match="656 is damaged, so checkpoint 640 is used"):
        assert "key" in checkpoints.load_newest()
    assert not noise


def test_a_checkpoint_can_be_read_in_part(finished):
    checkpoints = RunFolder(finished.path).checkpoints
    whole, part = checkpoints.load_newest(), checkpoints.load_newest(("learner/online/", "key"))
    assert 1 < len(part) < len(whole)
    same(part, {k: v for k, v in whole.items() if k.startswith("learner/online/") or k == "key"})


def test_another_learners_checkpoint_is_said_not_to_fit(finished):
    with pytest.raises(InputError, match=r"init_from.*do not fit.*init_weights=final"):
        train("run", "ppo", init_from=finished)


def full(*arguments):
    raise OSError(errno.ENOSPC, "No space left on device")


def test_a_disk_that_fills_at_a_checkpoint_costs_only_the_work_since_the_last(copy, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(StorageError, match="make room"):
        patch.setattr("covey.runs.checkpoints._write", full)
        covey.resume(copy, total_steps=800)
    assert covey.load_run(copy).status == "failed"
    assert RunFolder(copy).checkpoints.steps()[-1] == 640
    assert covey.resume(copy).result["steps"] == 800


def test_a_file_that_cannot_be_written_keeps_its_old_content(copy, monkeypatch):
    before = {path: path.read_bytes() for path in copy.iterdir() if path.is_file()}
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match=r"moved could not be written \(No space left"):
        covey.resume(copy, total_steps=1000)
    assert {path: path.read_bytes() for path in copy.iterdir() if path.is_file()} == before


@pytest.mark.slow
def test_an_environment_with_no_metrics_trains_and_resumes_on_several_devices():
    train("run", stop=100, env=toys.Recall())
    assert covey.resume("run", env=toys.Recall()).result["metrics"] == {}
