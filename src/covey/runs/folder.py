"""The files of a run folder. `docs/runs.md` describes the format."""

import dataclasses
import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import filelock
import numpy as np
import safetensors.numpy

from covey.config.experiment import Experiment
from covey.config.loading import read_yaml, to_yaml
from covey.core import spec as specs
from covey.core.errors import InputError, StorageError, reporting_file_errors
from covey.core.settings import JsonDict
from covey.core.system import PARTIAL, rename, replace_file
from covey.devices import cluster
from covey.evaluation.baselines import Baselines
from covey.maths.arrays import Arrays
from covey.runs.checkpoints import Checkpoints
from covey.runs.code import SourceFiles
from covey.runs.migrations import FORMAT, last_log_setting, upgrade_settings

CONFIG = "config.yaml"
RECORD = "run.json"
BASELINES = "baselines.json"
LOCK = ".lock"
METRICS = "metrics.jsonl"
TIMES = "times.jsonl"
LOGS = (METRICS, TIMES)
CODE = "code"
GROWN = ".grown"
"""The subfolder whose files are about to replace the run's, because seeds have been added."""
_NEW_SEEDS = ".seeds-"
_RESTORE = "Restore it from a copy"


class RunFolder:
    """Reads and writes the files of one run.

    Every file but the two logs is replaced atomically, so a killed process never leaves half of
    one. When several processes train one run, only the main process writes.

    Adding seeds changes many files at once. Their new versions appear in `GROWN` by one rename, and
    are read from there until `complete_growth` has put them all in place.
    """

    def __init__(self, path: str | Path) -> None:
        self.path = Path(path).expanduser()
        self._checkpoints = Checkpoints(self.path / "checkpoints")
        # This lies beside the other checkpoints, since they may be linked to another disk.
        self._grown_checkpoints = Checkpoints(self.path / "checkpoints" / GROWN)

    @property
    def checkpoints(self) -> Checkpoints:
        if os.path.isdir(self.path / GROWN) and self._grown_checkpoints.steps():
            return self._grown_checkpoints
        return self._checkpoints

    def check_unused(self) -> None:
        """Raise an error unless the path is free, or holds a run that died before config.yaml."""
        with reporting_file_errors(self.path):
            if not self.path.exists():
                return
            is_folder = self.path.is_dir()
            names = {entry.name for entry in self.path.iterdir()} if is_folder else set()
        if CONFIG in names and RECORD in names:
            raise InputError(
                f"{self.path} already holds a run. Choose another folder with --out, "
                f"or continue that run with: covey resume {self.path}"
            )
        complete = {name for name in names if not name.endswith(PARTIAL)}
        is_abandoned = LOCK in names and complete <= {LOCK, RECORD, CODE}
        if not is_folder or (names and not is_abandoned):
            raise InputError(f"{self.path} is not an empty folder. Choose another with --out.")

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Lock the folder against other writers. The lock is freed however the process ends."""
        if not cluster.is_main_process():
            yield
            return
        lock = filelock.FileLock(self.path / LOCK, blocking=False)
        lock_is_new = not os.path.exists(self.path / LOCK)
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            lock.acquire()
        except filelock.Timeout:
            raise InputError(
                f"{self.path} is being written by another process. Let that finish, or stop it."
            ) from None
        except OSError as error:
            raise InputError(
                f"{self.path}: covey cannot write to this folder ({error.strerror})."
            ) from error
        try:
            yield
        except Exception:
            if lock_is_new and (self.path / CONFIG).exists():  # A failure adds no file to a run.
                lock.release()  # Windows cannot delete a file that is open.
                (self.path / LOCK).unlink(missing_ok=True)
            raise
        finally:
            lock.release()

    def read_record(self) -> JsonDict:
        """Return the content of run.json, with its spec decoded."""
        with reporting_file_errors(self.path):
            is_run = any((self.path / name).is_file() for name in (RECORD, CONFIG))
        if not is_run:
            inner = next(self.path.glob(f"*/{RECORD}"), None)
            hint = f" Name the runs inside it, such as {inner.parent}." if inner else ""
            raise InputError(f"{self.path} is not a run folder: it has no {RECORD}.{hint}")
        with self._reading(RECORD) as path:
            record = json.loads(path.read_bytes())
            if record["format"] > FORMAT:
                raise InputError(
                    f"{path} was written by a newer covey, in format {record['format']}. This "
                    f"version reads formats up to {FORMAT}. Upgrade covey."
                )
            record["spec"] = _decode(record["spec"])
            if "status" not in record:
                raise KeyError("status")
            return record

    def write_record(self, record: JsonDict) -> None:
        content = {"format": FORMAT} | record | {"spec": _encode(record["spec"])}
        self._replace(RECORD, (json.dumps(content, indent=2) + "\n").encode())

    def read_settings(self, as_format: int = FORMAT) -> JsonDict:
        """Return config.yaml, upgraded to `as_format`. None of the code that it names is run."""
        record = self.read_record()
        with self._reading(CONFIG) as path:
            tree = read_yaml(path) if path.exists() else {}
            for name in ("env", "algo", "total_steps", "seeds", "shards", "log"):
                if name not in tree:
                    raise ValueError(f"it has no `{name}`")
            # A file that was cut short lacks its last setting.
            last = last_log_setting(tree, record)
            if last not in (tree["log"] or {}):
                raise ValueError(f"it has no `log.{last}`")
            return upgrade_settings(tree, record, as_format)

    def write_experiment(self, experiment: Experiment) -> None:
        self._replace(CONFIG, to_yaml(experiment).encode())

    def read_code(self) -> list[SourceFiles]:
        """Return each copy of the user's code. A resume that finds it changed adds a copy."""
        with self._reading(CODE) as path:
            return [
                {
                    file.relative_to(copy).as_posix(): file.read_bytes()
                    for file in copy.rglob("*.py")
                }
                for copy in sorted(path.glob("*/"))
            ]

    def write_code(self, steps: int, sources: SourceFiles) -> None:
        for name, content in sources.items():
            self._replace(f"{CODE}/{steps}/{name}", content)

    def read_baselines(self) -> Baselines | None:
        with self._reading(BASELINES, f"{_RESTORE}, or move it away") as path:
            return Baselines(**json.loads(path.read_bytes())) if path.exists() else None

    def write_baselines(self, baselines: Baselines) -> None:
        self._replace(BASELINES, _json_lines([baselines._asdict()]))

    def has_policies(self) -> bool:
        return any(self.path.glob(_policy_name("*", "*")))

    def snapshots(self) -> list[int]:
        """Return the steps at which policies were kept by `log.snapshots`."""
        names = (path.stem for path in self.path.glob(_policy_name(0, "*")))
        return sorted(int(name) for name in names if name.isdigit())

    def read_policy(self, seed: int, kind: str) -> Arrays:
        """Return a policy's arrays. `kind` is "final", "best", or a snapshot's step."""
        if not self.has_policies():
            raise InputError(
                f"{self.path} has no policy yet. Train it further with: covey resume {self.path}"
            )
        fix = _RESTORE if kind.isdigit() else f"`covey resume {self.path}` writes it again"
        with self._reading(_policy_name(seed, kind), fix) as path:
            return safetensors.numpy.load(path.read_bytes())

    def write_policy(self, seed: int, kind: str, arrays: Arrays) -> None:
        contiguous = {name: np.array(array, order="C") for name, array in arrays.items()}
        self._replace(_policy_name(seed, kind), safetensors.numpy.save(contiguous))

    def read_log(self, name: str) -> list[JsonDict]:
        """Return a log's lines in order of step. An unfinished last line is left out."""
        with self._reading(name) as path:
            lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
            rows = [
                _parse_row(number, line) for number, line in enumerate(lines, 1) if line.strip()
            ]
            return sorted(rows, key=lambda row: row["step"])

    def count_lines(self, steps: int) -> list[int]:
        """Return how many lines each of `LOGS` has up to `steps`."""
        return [sum(row["step"] <= steps for row in self.read_log(name)) for name in LOGS]

    def sync_logs(self) -> None:
        """Flush the logs to disk, so that no checkpoint is ahead of them after a power cut."""
        if not cluster.is_main_process():
            return
        for name in LOGS:
            with (self.path / name).open("ab") as file:
                os.fsync(file.fileno())

    def check_logs(self, steps: int, seeds: int, expected: list[Any]) -> None:
        """Raise an error if a log has fewer lines up to `steps` than a checkpoint `expected`."""
        counts = self.count_lines(steps)
        if None in expected:  # The checkpoint has no counts, so check each log by the other.
            metrics_lines, times_lines = counts
            expected = [times_lines * seeds, metrics_lines // seeds]
        for name, count, wanted in zip(LOGS, counts, expected, strict=True):
            if count < wanted and not (self.path / name).exists():
                warnings.warn(
                    f"{self.path / name} is missing, so a new log begins at step {steps}.",
                    stacklevel=1,
                )
            elif count < wanted:
                raise InputError(
                    f"{self.path / name} is damaged: it has {count} of the {wanted} lines "
                    f"up to step {steps}. {_RESTORE}, or move it away to resume without it."
                )

    def append_log(self, name: str, rows: Iterable[JsonDict]) -> None:
        if cluster.is_main_process():
            with (self.path / name).open("ab") as file:
                file.write(_json_lines(rows))

    def rewind(self, steps: int) -> None:
        """Forget what happened after `steps`, as it is about to be done again."""
        if not cluster.is_main_process():
            return
        self.checkpoints.rewind(steps)
        for name in LOGS:
            self._replace(
                name, _json_lines(row for row in self.read_log(name) if row["step"] <= steps)
            )

    # Adding seeds.

    def new_seeds(self, old: int, new: int) -> "RunFolder":
        """Return the subfolder in which the seeds train that take the run from `old` to `new`."""
        return RunFolder(self.path / f"{_NEW_SEEDS}{old}-to-{new}")

    def seed_targets(self, old: int, wanted: int) -> list[int]:
        """Return the numbers of seeds to grow to, in turn. Seeds that have begun come first."""
        targets = {wanted} - {old}
        for path in self.path.glob(f"{_NEW_SEEDS}{old}-to-*"):
            begun = int(path.name.rpartition("-")[2])
            if old < wanted < begun:
                raise InputError(
                    f"seeds: {self.path} has begun to grow to {begun} seeds. Give that or more, or "
                    f"delete {path} to discard the new seeds."
                )
            targets.add(begun)
        return sorted(targets) if self.checkpoints.steps() else []

    @contextmanager
    def growing(
        self, new_seeds: "RunFolder", first_seed: int
    ) -> Iterator[tuple["RunFolder", Checkpoints]]:
        """Yield where to write the grown run's files and its checkpoint. Then put them in place."""
        staged = RunFolder(self.path / f"{GROWN}{PARTIAL}")
        for path in (staged.path, self._grown_checkpoints.path):
            shutil.rmtree(path, ignore_errors=True)
        for file in new_seeds.path.glob(_policy_name("*", "*")):
            seed = first_seed + int(file.parent.name.removeprefix("seed-"))
            staged._replace(_policy_name(seed, file.stem), file.read_bytes())
        yield staged, self._grown_checkpoints
        staged.sync_logs()
        rename(staged.path, self.path / GROWN)
        self.complete_growth()

    def complete_growth(self) -> None:
        """Put any files of a grown run in place. After a kill, this can simply be done again."""
        grown = self.path / GROWN
        if not (grown.exists() and cluster.is_main_process()):
            return
        self._checkpoints.replace_with(self._grown_checkpoints)
        for file in sorted(filter(Path.is_file, grown.rglob("*"))):
            self._replace(str(file.relative_to(grown)), file.read_bytes())
        for path in self.path.glob(f"{_NEW_SEEDS}*-to-*"):
            shutil.rmtree(path)
        shutil.rmtree(grown)

    @contextmanager
    def _reading(self, name: str, fix: str = _RESTORE) -> Iterator[Path]:
        """Yield a file's path, and turn errors in reading it into a message with this `fix`."""
        grown = self.path / GROWN / name
        try:
            yield grown if os.path.isfile(grown) else self.path / name
        except (InputError, StorageError):
            raise
        except (OSError, ValueError, KeyError, TypeError, safetensors.SafetensorError) as error:
            if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
                with reporting_file_errors(self.path / name):
                    raise
            reason = f"it has no {error}" if isinstance(error, KeyError) else error
            raise InputError(
                f"{self.path / name} is missing or damaged ({reason}). {fix}."
            ) from error

    def _replace(self, name: str, content: bytes) -> None:
        if cluster.is_main_process():
            replace_file(self.path / name, content)


def _policy_name(seed: int | str, kind: str) -> str:
    return f"policies/seed-{seed}/{kind}.safetensors"


def _parse_row(number: int, line: bytes) -> JsonDict:
    with suppress(ValueError, KeyError, TypeError):
        row = json.loads(line)
        if row["step"] >= 0:
            return row
    raise ValueError(f"line {number} is not a complete record")


def _json_lines(rows: Iterable[JsonDict]) -> bytes:
    return "".join(json.dumps(row) + "\n" for row in rows).encode()


def _encode(value: Any) -> Any:
    """Convert a spec to JSON. Each dataclass becomes an object whose "@" is its class's name."""
    if dataclasses.is_dataclass(value):
        return {"@": type(value).__name__} | _encode(vars(value))
    if isinstance(value, dict):
        return {name: _encode(part) for name, part in value.items()}
    return np.asarray(value).tolist()


def _decode(value: Any) -> Any:
    if not isinstance(value, dict):
        return tuple(value) if isinstance(value, list) else value
    parts = {name: _decode(part) for name, part in value.items() if name != "@"}
    return specs.RECORDS[value["@"]](**parts) if "@" in value else parts
