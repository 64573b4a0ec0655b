"""Train agents that have memory, alone or as a team. The names listed here are the public ones."""

import importlib
from typing import TYPE_CHECKING, Any

from covey.core.lazy import submodule

if TYPE_CHECKING:
    from covey import extend as extend
    from covey.config.experiment import Experiment as Experiment
    from covey.config.loading import load_experiment as load_experiment
    from covey.core.errors import DivergedError as DivergedError
    from covey.core.errors import EnvError as EnvError
    from covey.core.errors import InputError as InputError
    from covey.core.errors import LearningWarning as LearningWarning
    from covey.core.spec import Continuous as Continuous
    from covey.core.spec import Discrete as Discrete
    from covey.core.spec import Entities as Entities
    from covey.core.spec import EnvSpec as EnvSpec
    from covey.core.spec import Grid as Grid
    from covey.core.spec import Image as Image
    from covey.core.spec import MultiDiscrete as MultiDiscrete
    from covey.core.spec import Vector as Vector
    from covey.core.step import Step as Step
    from covey.devices.mesh import use_all_cores as use_all_cores
    from covey.envs.conformance import check_env as check_env
    from covey.envs.protocol import Env as Env
    from covey.envs.registry import make_env as make_env
    from covey.envs.wrappers import Wrapper as Wrapper
    from covey.networks.policy import Policy as Policy
    from covey.runs.player import Player as Player
    from covey.runs.run import Run as Run
    from covey.runs.run import load_run as load_run
    from covey.studies.checking import check as check
    from covey.studies.crossplay import crossplay as crossplay
    from covey.studies.curve import plot as plot
    from covey.studies.export import export as export
    from covey.studies.frame import load_metrics as load_metrics
    from covey.studies.report import report as report
    from covey.studies.study import study as study
    from covey.studies.sweep import sweep as sweep
    from covey.studies.video import video as video
    from covey.training.launch import resume as resume
    from covey.training.launch import train as train
    from covey.training.monitor import Monitor as Monitor
    from covey.training.trainer import Trainer as Trainer

# Each is imported when first asked for, so `covey --help` and workers need not wait for JAX.
_NAMES = {
    "config.experiment": "Experiment",
    "config.loading": "load_experiment",
    "core.errors": "DivergedError EnvError InputError LearningWarning",
    "core.spec": "Continuous Discrete Entities EnvSpec Grid Image MultiDiscrete Vector",
    "core.step": "Step",
    "devices.mesh": "use_all_cores",
    "envs.conformance": "check_env",
    "envs.protocol": "Env",
    "envs.registry": "make_env",
    "envs.wrappers": "Wrapper",
    "networks.policy": "Policy",
    "runs.player": "Player",
    "runs.run": "Run load_run",
    "studies.checking": "check",
    "studies.crossplay": "crossplay",
    "studies.curve": "plot",
    "studies.export": "export",
    "studies.frame": "load_metrics",
    "studies.report": "report",
    "studies.study": "study",
    "studies.sweep": "sweep",
    "studies.video": "video",
    "training.launch": "resume train",
    "training.monitor": "Monitor",
    "training.trainer": "Trainer",
}
_HOMES = {name: f"covey.{home}" for home, names in _NAMES.items() for name in names.split()}

if not TYPE_CHECKING:  # Checkers read the imports above, and would take any name for valid.
    __all__ = sorted(["extend", *_HOMES])

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            return submodule(__name__, name)
        return getattr(importlib.import_module(_HOMES[name]), name)

    def __dir__() -> list[str]:
        return [*globals(), *__all__]
