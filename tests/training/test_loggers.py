"""TensorBoard's event files and W&B's offline files, through a resume that goes back."""

import json
import shutil
import struct
import sys
from pathlib import Path

import pytest
from made_runs import STORED
from tensorboardX.proto.event_pb2 import Event
from toys import close

import covey
from covey.training import loggers


@pytest.fixture(autouse=True)
def _nothing_is_sent(monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "wandb-home"))
    yield
    if wandb := sys.modules.get("wandb"):
        wandb.teardown()


def feed(name, start, losses):
    """Call a tracker as a run of two seeds would, continuing from step `start`."""
    monitor = loggers.Loggers(covey.Monitor())
    Path("run").mkdir(exist_ok=True)
    monitor.started(
        Path("run"), covey.load_experiment("vdn", seeds=2, log={"trackers": [name]}), {}
    )
    monitor.progressed(start, [])
    for step, loss in losses.items():
        rows = [{"step": step, "seed": i, "loss": loss + i, "credit": [3, 4]} for i in range(2)]
        monitor.progressed(step, rows)
    monitor.close()


def shown_by_tensorboard(folder):
    """Return the scalars by step. A session start discards what was logged from its step on."""
    shown = {}
    for path in sorted(Path(folder).glob("*tfevents*")):
        data = path.read_bytes()
        while data:
            (size,) = struct.unpack("<Q", data[:8])
            event, data = Event.FromString(data[12 : 12 + size]), data[16 + size :]
            if event.session_log.status == event.session_log.START:
                shown = {step: row for step, row in shown.items() if step < event.step}
            for value in event.summary.value:
                shown.setdefault(event.step, {})[value.tag] = value.simple_value
    return shown


def kept_by_wandb(path):
    """The records of a small offline file: a header of 7 bytes, and one before each record."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, records = path.read_bytes()[7:], []
    while data:
        (size,) = struct.unpack("<H", data[4:6])
        records.append(Record.FromString(data[7 : 7 + size]))
        data = data[7 + size :]
    return records


def test_tensorboard_forgets_what_a_resume_does_again():
    feed("tensorboard", 0, {10: 1, 20: 2, 30: 3})
    feed("tensorboard", 10, {25: 5, 2**32: 6})
    shown = shown_by_tensorboard("run/tensorboard/seed-1")
    assert {step: row["loss"] for step, row in shown.items()} == {10: 2, 25: 6, 2**32: 7}
    assert shown[10] == {"loss": 2, "credit/0": 3, "credit/1": 4}


@pytest.mark.filterwarnings("error:wandb failed")
def test_wandb_goes_on_with_each_seeds_run_and_gets_no_step_twice():
    feed("wandb", 0, {10: 1, 20: 2})
    for folder in Path("run/wandb").glob("offline-run-*"):
        shutil.move(folder, f"run/wandb/before-{folder.name}")  # Their names count whole seconds.
    feed("wandb", 10, {20: 2, 2**32: 3})
    logged = {}
    for path in sorted(Path("run/wandb").glob("*offline-run-*/*.wandb")):
        records = kept_by_wandb(path)
        run = next(record.run for record in records if record.HasField("run"))
        assert (run.project, run.run_group) == ("covey", "run")
        for history in (record.history for record in records if record.HasField("history")):
            row = {
                item.key or item.nested_key[0]: json.loads(item.value_json) for item in history.item
            }
            logged.setdefault((run.run_id, run.display_name), []).append(
                (row["_step"], row["loss"])
            )
    assert sorted((name, rows) for (_, name), rows in logged.items()) == [
        ("run/seed-0", [(10, 1), (20, 2), (2**32, 3)]),
        ("run/seed-1", [(10, 2), (20, 3), (2**32, 4)]),
    ]


@pytest.mark.slow
def test_a_real_run_is_tracked_and_outlives_a_tracker_that_fails():
    run = Path(shutil.copytree(STORED / "qmix", "run"))
    config = run / "config.yaml"
    config.write_text(config.read_text() + "  trackers: [wandb, TensorBoard]\n")
    (run / "wandb").write_text("in the way")
    with pytest.warns(UserWarning, match="wandb failed, so the run goes on without it"):
        resumed = covey.resume(run, total_steps=256)
    shown = shown_by_tensorboard(run / "tensorboard/seed-0")
    assert resumed.status == "finished" and list(shown) == [128, 256]
    close(shown[256]["eval/return"], resumed.metrics()[-1]["eval/return"])


def test_a_tracker_that_fails_later_warns_once(monkeypatch):
    monkeypatch.setattr(loggers.TensorBoard, "log", lambda *_: 1 / 0)
    with pytest.warns(UserWarning, match="tensorboard failed") as caught:
        feed("tensorboard", 0, {10: 1, 20: 2})
    assert len(caught) == 1


def test_a_missing_package_is_named_before_anything_is_written(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboardX", None)
    with pytest.raises(covey.InputError, match="'tensorboard' extra"):
        covey.train("vdn", ["log.trackers=[tensorboard]"])
    assert not list(Path().iterdir())
