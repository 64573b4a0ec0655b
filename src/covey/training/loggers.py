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
    """Feeds the trackers that `log.trackers` names. One that fails is dropped, with a warning.

    Args:
        first_seed: The first of the seeds that are training. It is above 0 while seeds are added.
    """

    def __init__(self, monitor: Monitor, first_seed: int = 0) -> None:
        super().__init__(monitor)
        self._first_seed = first_seed
        self._trackers: dict[str, TensorBoard | WeightsAndBiases] = {}
        self._has_begun = False

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        if not self._has_begun:  # The first call tells where a resumed run continues from.
            self._has_begun = True
            if cluster.is_main_process():
                self._begin(steps)
        if rows:
            for name, tracker in list(self._trackers.items()):
                with self._dropping_on_error(name):
                    tracker.log(steps, {row["seed"]: _scalars(row) for row in rows})
        super().progressed(steps, rows)

    def _begin(self, steps: int) -> None:
        for name in dict.fromkeys(self.experiment.log.trackers):
            with self._dropping_on_error(name):
                self._trackers[name] = _TRACKERS[name](self.path / name)
                self._trackers[name].begin(self.experiment, steps, self._first_seed)

    def close(self) -> None:
        for name, tracker in list(self._trackers.items()):
            with self._dropping_on_error(name):
                tracker.close()

    @contextmanager
    def _dropping_on_error(self, name: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            warnings.warn(f"{name} failed, so the run goes on without it: {error}", stacklevel=1)
            failed = self._trackers.pop(name, None)
            if failed:
                with suppress(Exception):
                    failed.close()


class TensorBoard:
    """Writes event files for each seed. Each event is flushed, so a killed run loses none."""

    def __init__(self, folder: Path) -> None:
        _import("tensorboard")
        self._folder = folder
        self._name = f"events.out.tfevents.{time.time():.6f}.covey"

    def begin(self, experiment: Experiment, steps: int, first_seed: int = 0) -> None:
        from tensorboardX.proto.event_pb2 import SessionLog
        from tensorboardX.record_writer import RecordWriter

        self._writers: dict[int, Any] = {}
        for seed in range(first_seed, experiment.seeds):
            folder = self._folder / f"seed-{seed}"
            folder.mkdir(parents=True, exist_ok=True)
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
    """Logs each seed as a W&B run, all in one group.

    W&B cannot rewind after a resume. So a file keeps the runs' id and the last step that was sent,
    and no step is sent twice.
    """

    def __init__(self, folder: Path) -> None:
        self._wandb = _import("wandb")
        self._state_file = folder / "covey.json"
        self._sent: JsonDict = {"id": secrets.token_hex(6), "step": 0}
        self._runs: dict[int, Any] = {}

    def begin(self, experiment: Experiment, steps: int, first_seed: int = 0) -> None:
        if self._state_file.exists():
            self._sent = json.loads(self._state_file.read_bytes())
        # Seeds that are being added are behind the others, so they have a separate count.
        self._step_key = f"step from seed {first_seed}" if first_seed else "step"
        self._record_sent(self._sent.get(self._step_key, 0))
        run_folder = self._state_file.resolve().parents[1]
        for seed in range(first_seed, experiment.seeds):
            self._runs[seed] = self._wandb.init(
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

    def log(self, steps: int, seeds: dict[int, JsonDict]) -> None:
        if steps > self._sent[self._step_key]:
            for seed, scalars in seeds.items():
                self._runs[seed].log(scalars, step=steps, commit=True)
            self._record_sent(steps)

    def close(self) -> None:
        for run in self._runs.values():
            run.finish()

    def _record_sent(self, step: int) -> None:
        self._sent[self._step_key] = step
        replace_file(self._state_file, json.dumps(self._sent).encode())


_TRACKERS: dict[str, type[TensorBoard | WeightsAndBiases]] = {
    "tensorboard": TensorBoard,
    "wandb": WeightsAndBiases,
}


def check_installed(experiment: Experiment) -> None:
    """Raise an error if the package of a tracker in `log.trackers` is missing."""
    for name in experiment.log.trackers:
        _import(name)


def _import(name: str) -> Any:
    return import_extra(_MODULES[name], name, f"log.trackers: {name}")


def _scalars(row: JsonDict) -> JsonDict:
    """Flatten a line of the log to named numbers. A list becomes NAME/0, NAME/1 and so on."""
    scalars: JsonDict = {}
    for name, value in row.items():
        if isinstance(value, list):
            scalars |= _scalars({f"{name}/{i}": part for i, part in enumerate(value)})
        elif name not in ("step", "seed") and value is not None:
            scalars[name] = value
    return scalars
