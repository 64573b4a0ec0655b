"""Train agents that have memory, alone or as a team. The names listed here are the public ones."""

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
from covey.envs.conformance import check_env
from covey.envs.protocol import Env
from covey.envs.registry import make_env
from covey.networks.policy import Policy
from covey.studies.crossplay import crossplay
from covey.studies.curve import plot
from covey.studies.export import export
from covey.studies.report import report
from covey.studies.sweep import sweep
from covey.studies.video import video
from covey.training.devices import use_all_cores
from covey.training.experiment import Experiment
from covey.training.launch import resume, train
from covey.training.loading import load_experiment
from covey.training.monitor import Monitor
from covey.training.player import Player
from covey.training.run import Run, load_run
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
    "check_env",
    "crossplay",
    "export",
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
