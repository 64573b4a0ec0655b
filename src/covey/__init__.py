"""Train agents that have memory, alone or as a team. The names listed here are the public ones."""

from covey import extend
from covey.config.experiment import Experiment
from covey.config.loading import load_experiment
from covey.core.errors import DivergedError, EnvError, InputError
from covey.core.spec import (
    Continuous,
    Discrete,
    Entities,
    EnvSpec,
    Grid,
    Image,
    MultiDiscrete,
    Vector,
)
from covey.core.step import Step
from covey.devices.mesh import use_all_cores
from covey.envs.conformance import check_env
from covey.envs.protocol import Env
from covey.envs.registry import make_env
from covey.envs.wrappers import Wrapper
from covey.networks.policy import Policy
from covey.runs.player import Player
from covey.runs.run import Run, load_run
from covey.studies.crossplay import crossplay
from covey.studies.curve import plot
from covey.studies.export import export
from covey.studies.report import report
from covey.studies.sweep import sweep
from covey.studies.video import video
from covey.training.launch import resume, train
from covey.training.monitor import Monitor
from covey.training.trainer import Trainer

__all__ = [
    "Continuous",
    "Discrete",
    "DivergedError",
    "Entities",
    "Env",
    "EnvError",
    "EnvSpec",
    "Experiment",
    "Grid",
    "Image",
    "InputError",
    "Monitor",
    "MultiDiscrete",
    "Player",
    "Policy",
    "Run",
    "Step",
    "Trainer",
    "Vector",
    "Wrapper",
    "check_env",
    "crossplay",
    "export",
    "extend",
    "load_experiment",
    "load_run",
    "make_env",
    "plot",
    "report",
    "resume",
    "sweep",
    "train",
    "use_all_cores",
    "video",
]
