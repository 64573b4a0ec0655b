"""Copying the log to TensorBoard and Weights & Biases."""

import json
import secrets
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from covey.config.experiment import Experiment
from covey.core.plugins import import_extra
from covey.core.settings import JsonDict
from covey.core.system import replace_file
from covey.devices import cluster
from covey.training.monitor import Monitor, MonitorWrapper

_MODULES = {"tensorboard": "tensorboardX", "wandb": "wandb"}
_WANDB_SETTINGS = {"console": "off", "quiet": True, "login_timeout": 60, "finish_timeout": 60}


class Loggers(MonitorWrapper):
    """Feeds the trackers that `log.trackers` names. One that fails is dropped, with a warning."""

    def __init__(self, monitor: Monitor) -> None:
        super().__init__(monitor)
        self._open: dict[str, TensorBoard | WeightsAndBiases] | None = None

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        name: str
        if self._open is None:  # The first call tells where a resumed run goes on from.
            self._open = {}
            for name in dict.fromkeys(self.experiment.log.trackers) if cluster.leads() else ():
                with self._guard(name):
                    self._open[name] = _TRACKERS[name](self.path / name)
                    self._open[name].begin(self.experiment, steps)
        for name, tracker in list(self._open.items()) if rows else ():
            with self._guard(name):
                tracker.log(steps, {row["seed"]: _scalars(row) for row in rows})
        super().progressed(steps, rows)

    def close(self) -> None:
        for name, tracker in list((self._open or {}).items()):
            with self._guard(name):
                tracker.close()

    @contextmanager
    def _guard(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warnings.warn(f"{name} failed, so the run goes on without it: {error}", stacklevel=1)
            if self._open and (failed := self._open.pop(name, None)):
                with suppress(Exception):
                    failed.close()


class TensorBoard:
    """A folder of event files for each seed. They are written at once, so a kill loses nothing."""

    def __init__(self, folder: Path) -> None:
        _import("tensorboard")
        self._folder, self._name = folder, f"events.out.tfevents.{time.time():.6f}.covey"

    def begin(self, experiment: Experiment, steps: int) -> None:
        from tensorboardX.proto.event_pb2 import SessionLog
        from tensorboardX.record_writer import RecordWriter

        self._writers: dict[int, Any] = {}
        for seed in range(experiment.seeds):
            (folder := self._folder / f"seed-{seed}").mkdir(parents=True, exist_ok=True)
            self._writers[seed] = RecordWriter(str(folder.absolute() / self._name))
            self._write(seed, file_version="brain.Event:2")
            # This makes TensorBoard forget the steps that were logged after the checkpoint.
            self._write(seed, step=steps + 1, session_log={"status": SessionLog.START})

    def log(self, steps: int, seeds: dict[int, JsonDict]) -> None:
        for seed, scalars in seeds.items():
            values = [{"tag": tag, "simple_value": value} for tag, value in scalars.items()]
            self._write(seed, step=steps, summary={"value": values})

    def close(self) -> None:
        for writer in self._writers.values():
            writer.close()

    def _write(self, seed: int, **content: Any) -> None:
        from tensorboardX.proto.event_pb2 import Event

        self._writers[seed].write(Event(wall_time=time.time(), **content).SerializeToString())
        self._writers[seed].flush()


class WeightsAndBiases:
    """A W&B run for each seed, in one group. W&B cannot go back, so no step is sent twice."""

    def __init__(self, folder: Path) -> None:
        self._wandb, self._note = _import("wandb"), folder / "covey.json"
        self._sent: JsonDict = {"id": secrets.token_hex(6), "step": 0}
        self._runs: list[Any] = []

    def begin(self, experiment: Experiment, steps: int) -> None:
        if self._note.exists():
            self._sent = json.loads(self._note.read_bytes())
        self._remember(self._sent["step"])
        run_folder = self._note.resolve().parents[1]
        for seed in range(experiment.seeds):
            run = self._wandb.init(
                project=experiment.log.project,
                group=run_folder.name,
                name=f"{run_folder.name}/seed-{seed}",
                id=f"{self._sent['id']}-{seed}",
                resume="allow",
                reinit="create_new",
                dir=run_folder,
                config=experiment.model_dump(mode="json") | {"seed_index": seed},
                settings=_WANDB_SETTINGS,
            )
            self._runs.append(run)

    def log(self, steps: int, seeds: dict[int, JsonDict]) -> None:
        if steps > self._sent["step"]:
            for seed, scalars in seeds.items():
                self._runs[seed].log(scalars, step=steps, commit=True)
            self._remember(steps)

    def close(self) -> None:
        for run in self._runs:
            run.finish()

    def _remember(self, step: int) -> None:
        self._sent["step"] = step
        replace_file(self._note, json.dumps(self._sent).encode())


_TRACKERS: dict[str, type[TensorBoard | WeightsAndBiases]] = {
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
}


def check_installed(experiment: Experiment) -> None:
    for name in experiment.log.trackers:
        _import(name)


def _import(name: str) -> Any:
    return import_extra(_MODULES[name], name, f"log.trackers: {name}")


def _scalars(row: JsonDict) -> JsonDict:
    """A line of the log as named numbers: a list becomes NAME/0, NAME/1 and so on."""
    scalars: JsonDict = {}
    for name, value in row.items():
        if isinstance(value, list):
            scalars |= _scalars({f"{name}/{i}": part for i, part in enumerate(value)})
        elif name not in ("step", "seed") and value is not None:
            scalars[name] = value
    return scalars
