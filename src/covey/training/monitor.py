"""Callbacks that follow a run's progress, and can stop it."""

from pathlib import Path
from typing import TYPE_CHECKING

from covey.config.experiment import Experiment
from covey.core.settings import JsonDict

if TYPE_CHECKING:  # `covey --help` imports this module, and must not import JAX.
    from covey.training.run_state import RunState


class Monitor:
    """The callbacks of a run. They do nothing by default, so override those that you need."""

    def started(self, path: Path, experiment: Experiment, record: JsonDict) -> None:
        """Handle the start of the run, before it trains. `record` is the content of run.json."""

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        """Handle progress to `steps` steps for each seed. `rows` are any new lines of the log."""

    def evaluating(self, *, final: bool) -> None:
        """Handle the start of an evaluation. The `final` one is the long one that ends the run."""

    def evaluated(self, run_state: "RunState") -> None:
        """Handle an evaluation's result. `run_state` gives policies, logs, and finishes the run."""

    def should_stop(self) -> bool:
        """Return True to make the run write a checkpoint and stop. It is asked between chunks."""
        return False

    def for_parallel_run(self) -> "Monitor | None":
        """Return a monitor for one of the runs that a study is about to train side by side.

        With None, which is a subclass's default, the study trains one run at a time.
        """
        return self if type(self) is Monitor else None


class MonitorWrapper(Monitor):
    """A monitor that forwards every call to another. Subclasses add behaviour to that."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor

    def started(self, path: Path, experiment: Experiment, record: JsonDict) -> None:
        self.path = path
        self.experiment = experiment
        self.monitor.started(path, experiment, record)

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        self.monitor.progressed(steps, rows)

    def evaluating(self, *, final: bool) -> None:
        self.monitor.evaluating(final=final)

    def evaluated(self, run_state: "RunState") -> None:
        self.monitor.evaluated(run_state)

    def should_stop(self) -> bool:
        return self.monitor.should_stop()
