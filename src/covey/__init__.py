"""Train agents that have memory, alone or as a team. The names listed here are the public ones."""

import importlib
from typing import TYPE_CHECKING, Any

from covey.core.lazy import submodule

if TYPE_CHECKING:
    from covey import extend as extend
    from covey.analysis.crossplay.crossplay import crossplay as crossplay
    from covey.analysis.dataframe import load_metrics as load_metrics
    from covey.analysis.plot import plot as plot
    from covey.analysis.report import report as report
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
    from covey.deploy.export import export as export
    from covey.deploy.player import Player as Player
    from covey.deploy.video import video as video
    from covey.devices.mesh import use_all_cores as use_all_cores
    from covey.diagnostics.environment import check as check
    from covey.envs.checks.conformance import check_env as check_env
    from covey.envs.protocol import Env as Env
    from covey.envs.registry import make_env as make_env
    from covey.envs.wrappers import Wrapper as Wrapper
    from covey.experiments.study import study as study
    from covey.experiments.sweep import sweep as sweep
    from covey.policies.policy import Policy as Policy
    from covey.runs.run import Run as Run
    from covey.runs.run import load_run as load_run
    from covey.training.launch import resume as resume
    from covey.training.launch import train as train
    from covey.training.monitor import Monitor as Monitor
    from covey.training.trainer import Trainer as Trainer

# Each is imported when first asked for, so `covey --help` and workers need not wait for JAX.
_NAMES = {
    "analysis.crossplay.crossplay": "crossplay",
    "analysis.dataframe": "load_metrics",
    "analysis.plot": "plot",
    "analysis.report": "report",
    "config.experiment": "Experiment",
    "config.loading": "load_experiment",
    "core.errors": "DivergedError EnvError InputError LearningWarning",
    "core.spec": "Continuous Discrete Entities EnvSpec Grid Image MultiDiscrete Vector",
    "core.step": "Step",
    "deploy.export": "export",
    "deploy.player": "Player",
    "deploy.video": "video",
    "devices.mesh": "use_all_cores",
    "diagnostics.environment": "check",
    "envs.checks.conformance": "check_env",
    "envs.protocol": "Env",
    "envs.registry": "make_env",
    "envs.wrappers": "Wrapper",
    "experiments.study": "study",
    "experiments.sweep": "sweep",
    "policies.policy": "Policy",
    "runs.run": "Run load_run",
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
