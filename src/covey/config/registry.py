"""Finding the algorithm that `algo.name` names, reading its settings and building its learner.

The settings of the built-in algorithms can be read without importing JAX, which is slow. So the
modules that need JAX are imported only inside the functions that use them.
"""

from __future__ import annotations

import inspect
import pkgutil
import sys
import warnings
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from typing import TYPE_CHECKING, Any

from pydantic import ConfigDict

from covey.algorithms.happo.config import HAPPOConfig
from covey.algorithms.mat.config import MATConfig, SableConfig
from covey.algorithms.ppo.config import PPOConfig
from covey.algorithms.pqn.config import PQNConfig
from covey.algorithms.q_learning.config import QConfig, TransfQMixConfig
from covey.algorithms.qplex.config import QPLEXConfig
from covey.algorithms.sac.config import SACConfig
from covey.core.errors import InputError, suggest
from covey.core.plugins import load_factory
from covey.core.settings import JsonDict
from covey.learning.config import LearnerConfig, PolicySource
from covey.multiagent.config import pool_of

if TYPE_CHECKING:
    from covey.core.spec import EnvSpec
    from covey.learning.base import Algorithm, Learner
    from covey.maths.averages import Shards

ALGORITHMS: dict[str, tuple[str, type[LearnerConfig]]] = {
    "iql": ("covey.algorithms.q_learning.learner:QLearning", QConfig),
    "vdn": ("covey.algorithms.vdn:VDN", QConfig),
    "qmix": ("covey.algorithms.qmix:QMIX", QConfig),
    "transfqmix": ("covey.algorithms.transfqmix:TransfQMix", TransfQMixConfig),
    "qplex": ("covey.algorithms.qplex.learner:QPLEX", QPLEXConfig),
    "pqn": ("covey.algorithms.pqn.learner:PQN", PQNConfig),
    "pqn-vdn": ("covey.algorithms.pqn.learner:PQNVDN", PQNConfig),
    "ppo": ("covey.algorithms.ppo.learner:PPO", PPOConfig),
    "mappo": ("covey.algorithms.mappo:MAPPO", PPOConfig),
    "happo": ("covey.algorithms.happo.learner:HAPPO", HAPPOConfig),
    "mat": ("covey.algorithms.mat.learner:MAT", MATConfig),
    "sable": ("covey.algorithms.mat.learner:Sable", SableConfig),
    "isac": ("covey.algorithms.sac.learner:ISAC", SACConfig),
    "masac": ("covey.algorithms.sac.learner:MASAC", SACConfig),
}
"""The import path and the `Config` of each built-in algorithm."""

_OTHER_NAMES = {
    "dqn": "iql",
    "drqn": "iql",
    "idqn": "iql",
    "r2d2": "iql",
    "ippo": "ppo",
    "sac": "isac",
    "maddpg": "masac",
}
"""Algorithms that a user may ask for, and the nearest built-in one to suggest."""

_UNIMPORTABLE: dict[str, type[Algorithm]] = {}
"""Classes that were passed from Python and cannot be imported by name, such as local classes."""


class UnloadedConfig(LearnerConfig):
    """The settings of a stored run whose algorithm is missing, has changed or is not trusted."""

    model_config = ConfigDict(extra="allow")

    def sources(self) -> dict[str, tuple[PolicySource, ...]]:
        """Return the members of the run's pool, which are the only sources that can be known."""
        members = pool_of(self).members
        return {"pool.members": members} if members else {}


def make_learner(config: LearnerConfig, spec: EnvSpec, shards: Shards) -> Learner:
    """Build the algorithm, inside any pool, league or population that its settings ask for."""
    from covey.multiagent.wrapping import wrap_learner

    algorithm = find_algorithm(config.name)
    if not isinstance(spec.actions, algorithm.actions):
        supported = " or ".join(space.__name__ for space in algorithm.actions)
        alternatives = " or ".join(
            name for name in ALGORITHMS if isinstance(spec.actions, find_algorithm(name).actions)
        )
        raise InputError(
            f"algo.name: {config.name} takes {supported} actions, and this environment's are "
            f"{type(spec.actions).__name__}. Use the preset {alternatives}."
        )
    return wrap_learner(algorithm.make_learner(config, spec, shards), config)


def find_algorithm(name: str) -> type[Algorithm]:
    """Import the class of a built-in algorithm, or of a user's py:MODULE:NAME."""
    if name.lower().startswith("py:"):
        return _load_users_algorithm(name)
    if name.lower() not in ALGORITHMS:
        hint = suggest_algorithm(name, [*ALGORITHMS, "py:MODULE:NAME"])
        raise InputError(f"algo.name: unknown algorithm '{name}'. {hint}")
    import_path, _ = ALGORITHMS[name.lower()]
    return pkgutil.resolve_name(import_path)


def find_config(name: str) -> type[LearnerConfig]:
    """Return the class of an algorithm's settings."""
    if name.lower() not in ALGORITHMS:
        return find_algorithm(name).Config
    _, config_class = ALGORITHMS[name.lower()]
    return config_class


def suggest_algorithm(name: str, known: Iterable[str]) -> str:
    """Return a hint about which of the `known` names, or which py:MODULE:NAME, was meant."""
    if name.endswith(".py") or ":" in name:
        return f"Did you mean 'py:{name.replace('.py', ':NAME')}'?"
    return suggest(_OTHER_NAMES.get(name.lower(), name), known)


def name_of(algorithm: type[Algorithm]) -> str:
    """Return the `algo.name` of a class, and remember the class if it cannot be imported."""
    built_in_names = {find_algorithm(name): name for name in ALGORITHMS}
    if algorithm in built_in_names:
        return built_in_names[algorithm]
    name = f"py:{algorithm.__module__}:{algorithm.__qualname__}"
    module = sys.modules.get(algorithm.__module__)
    if getattr(module, algorithm.__qualname__, None) is algorithm:
        return name
    # All the classes that one function makes have the same name, so later ones get a suffix.
    while _UNIMPORTABLE.setdefault(name, algorithm) is not algorithm:
        name += "_"
    return name


def read_config(settings: Any, check_trust: Callable[[str], None] | None = None) -> Any:
    """Validate the settings under `algo` with the `Config` of the algorithm that they name.

    Args:
        check_trust: For a stored run, a function that raises an error if a name may not be
            imported. If a user's algorithm then cannot be loaded, the result is an
            `UnloadedConfig`, so that the run can still be plotted and reported.
    """
    if settings is None:
        settings = {}
    if isinstance(settings, LearnerConfig):
        settings = dump_config(settings)
    if not isinstance(settings, dict):
        return settings  # Pydantic reports that this is not a group of settings.
    name = str(settings.get("name", "qmix"))
    try:
        if check_trust:
            check_trust(name)
        return find_config(name).model_validate(settings)
    except Exception:  # Importing a user's module can raise anything. Using the run raises again.
        if not check_trust or name.lower() in ALGORITHMS:
            raise
        return UnloadedConfig.model_validate(settings)


def dump_config(config: LearnerConfig) -> JsonDict:
    """Return the settings as a dictionary, unless their class could not be found again by name."""
    findable = [find_config(name) for name in (*ALGORITHMS, config.name)]
    if type(config) not in findable and type(config) is not UnloadedConfig:
        raise InputError(
            f"algo.name: {config.name} does not take a {type(config).__qualname__}. Make that the "
            "Config of an algorithm of your own, and give that one's name, as py:MODULE:NAME."
        )
    return config.model_dump()


def _load_users_algorithm(name: str) -> type[Algorithm]:
    """Import py:MODULE:NAME, and check that it is a complete algorithm."""
    from covey.algorithms.ppo.learner import PPO
    from covey.algorithms.pqn.learner import PQN
    from covey.algorithms.q_learning.learner import QLearning
    from covey.learning.base import Algorithm

    if name.startswith("py:__main__:") and name not in _UNIMPORTABLE:
        class_name = name.removeprefix("py:__main__:")
        if not hasattr(sys.modules["__main__"], class_name):
            raise InputError(
                f"algo.name: {name} was defined in a script or notebook. Use it from there; "
                "or move it to a module, and name that in config.yaml."
            )
    algorithm: Any = _UNIMPORTABLE.get(name) or load_factory(name, "algo.name")
    if not (inspect.isclass(algorithm) and issubclass(algorithm, Algorithm)):
        raise InputError(f"algo.name: {name} should be a subclass of covey.extend.Algorithm.")
    if algorithm.__abstractmethods__:
        missing = ", ".join(sorted(algorithm.__abstractmethods__))
        raise InputError(f"algo.name: {name} must define {missing}.")
    base = next(base for base in (PPO, PQN, QLearning, Algorithm) if issubclass(algorithm, base))
    if not (inspect.isclass(algorithm.Config) and issubclass(algorithm.Config, base.Config)):
        raise InputError(
            f"algo.name: {name}'s Config should subclass extend.{base.Config.__name__}."
        )
    if base is not Algorithm:
        _warn_of_misspelt_hooks(name, algorithm)
    return algorithm


def _warn_of_misspelt_hooks(name: str, algorithm: type) -> None:
    """Warn about a new method that is named almost like a hook, since nothing would call it."""
    hooks = ("heads", "aux_weights", "aux_state", "intrinsic_reward", "aux_losses", "make_policy")
    not_overridden = [hook for hook in hooks if hook not in vars(algorithm)]
    parent = algorithm.__mro__[1]
    new_methods = vars(algorithm).keys() - set(dir(parent))
    for method in new_methods:
        matches = get_close_matches(method, not_overridden, n=1, cutoff=0.85)
        if matches:
            warnings.warn(
                f"{name} has `{method}`, which covey never calls. Is it `{matches[0]}`?",
                stacklevel=1,
            )
