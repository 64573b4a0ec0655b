"""Watching a run from outside."""

from pathlib import Path

from covey.config.experiment import Experiment
from covey.core.settings import JsonDict


class Monitor:
    """Watches a run. Override what you need; this one does nothing."""

    def started(self, path: Path, experiment: Experiment, record: JsonDict) -> None:
        """Compiling is about to begin. `record` is what the folder's run.json says."""

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        """Each seed has taken `steps` steps. `rows` are the new lines of the log, if any."""

    def evaluating(self, *, final: bool) -> None:
        """An evaluation is about to begin. The `final` one is the long one that ends the run."""

    def should_stop(self) -> bool:
        """Asked between chunks. If true, the run writes a checkpoint and stops."""
        return False


class MonitorWrapper(Monitor):
    """Passes everything on to another monitor. Subclasses add to that."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor

    def started(self, path: Path, experiment: Experiment, record: JsonDict) -> None:
        self.path, self.experiment = path, experiment
        self.monitor.started(path, experiment, record)

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        self.monitor.progressed(steps, rows)

    def evaluating(self, *, final: bool) -> None:
        self.monitor.evaluating(final=final)

    def should_stop(self) -> bool:
        return self.monitor.should_stop()
