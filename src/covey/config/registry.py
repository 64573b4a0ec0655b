"""From `algo.name` to an algorithm and its settings."""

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
from covey.algorithms.q_learning.config import QConfig, TransfQMixConfig
from covey.algorithms.qplex.config import QPLEXConfig
from covey.algorithms.sac.config import SACConfig
from covey.core.errors import InputError, suggest
from covey.core.plugins import load_factory
from covey.core.settings import JsonDict
from covey.learning.config import LearnerConfig, PolicySource
from covey.multiagent.config import PoolConfig

if TYPE_CHECKING:
    from covey.core.spec import EnvSpec
    from covey.learning.base import Algorithm, Learner
    from covey.maths.averages import Shards

ALGORITHMS: dict[str, tuple[str, type[LearnerConfig]]] = {
    "iql": ("covey.algorithms.q_learning.learner:QLearning", QConfig),
    "vdn": ("covey.algorithms.qmix:VDN", QConfig),
    "qmix": ("covey.algorithms.qmix:QMIX", QConfig),
    "transfqmix": ("covey.algorithms.qmix:TransfQMix", TransfQMixConfig),
    "qplex": ("covey.algorithms.qplex.learner:QPLEX", QPLEXConfig),
    "ppo": ("covey.algorithms.ppo.learner:PPO", PPOConfig),
    "mappo": ("covey.algorithms.mappo:MAPPO", PPOConfig),
    "happo": ("covey.algorithms.happo.learner:HAPPO", HAPPOConfig),
    "mat": ("covey.algorithms.mat.learner:MAT", MATConfig),
    "sable": ("covey.algorithms.mat.learner:Sable", SableConfig),
    "isac": ("covey.algorithms.sac.learner:ISAC", SACConfig),
    "masac": ("covey.algorithms.sac.learner:MASAC", SACConfig),
}
"""Where each class is, and its `Config`, which can be read without the wait for JAX."""
_GIVEN: dict[str, type[Algorithm]] = {}
"""Classes that were passed from Python, and that importing their names would not find."""


class UnloadedConfig(LearnerConfig):
    """A stored run's settings, where its algorithm is missing, changed or untrusted."""

    model_config = ConfigDict(extra="allow")

    @property
    def has_partners(self) -> bool:
        return bool(self.sources())

    def sources(self) -> dict[str, tuple[PolicySource, ...]]:
        """Return the members of its pool, since they decide what the run is scored by."""
        try:
            members = PoolConfig.model_validate(dict(self).get("pool", {})).members
        except ValueError:  # The algorithm has another setting of that name.
            return {}
        return {"pool.members": members} if members else {}


def suggest_algorithm(name: str, known: Iterable[str]) -> str:
    """The field has other names for some of them."""
    if name.endswith(".py") or ":" in name:
        return f"Did you mean 'py:{name.replace('.py', ':NAME')}'?"
    meant = dict.fromkeys(("dqn", "drqn", "idqn", "r2d2", "pqn"), "iql")
    meant |= {"ippo": "ppo", "sac": "isac", "maddpg": "masac"}
    return suggest(meant.get(name.lower(), name), known)


def find_config(name: str) -> type[LearnerConfig]:
    built_in = ALGORITHMS.get(name.lower())
    return built_in[1] if built_in else find_algorithm(name).Config


def find_algorithm(name: str) -> type[Algorithm]:
    if name[:3].lower() == "py:":
        return _users_algorithm(name)
    if name.lower() not in ALGORITHMS:
        hint = suggest_algorithm(name, [*ALGORITHMS, "py:MODULE:NAME"])
        raise InputError(f"algo.name: unknown algorithm '{name}'. {hint}")
    return pkgutil.resolve_name(ALGORITHMS[name.lower()][0])


def _users_algorithm(name: str) -> type[Algorithm]:
    from covey.algorithms.ppo.learner import PPO
    from covey.algorithms.q_learning.learner import QLearning
    from covey.learning.base import Algorithm
    from covey.learning.hooks import BaseLearner

    if (
        name.startswith("py:__main__:")
        and name not in _GIVEN
        and not hasattr(sys.modules["__main__"], name[12:])
    ):
        raise InputError(
            f"algo.name: {name} was defined in a script or notebook. Use it from there; "
            "or move it to a module, and name that in config.yaml."
        )
    found: Any = _GIVEN.get(name) or load_factory(name, "algo.name")
    if not (inspect.isclass(found) and issubclass(found, Algorithm)):
        raise InputError(f"algo.name: {name} should be a subclass of covey.extend.Algorithm.")
    if missing := ", ".join(sorted(found.__abstractmethods__)):
        raise InputError(f"algo.name: {name} must define {missing}.")
    inherited = next(kind for kind in (PPO, QLearning, Algorithm) if issubclass(found, kind)).Config
    if not (inspect.isclass(found.Config) and issubclass(found.Config, inherited)):
        raise InputError(f"algo.name: {name}'s Config should subclass extend.{inherited.__name__}.")
    for own in (
        vars(found).keys() - set(dir(found.__mro__[1])) if issubclass(found, BaseLearner) else ()
    ):
        for hook in get_close_matches(
            own, [x for x in vars(BaseLearner) if x not in vars(found)], 1, 0.85
        ):
            warnings.warn(
                f"{name} has `{own}`, which covey never calls. Is it `{hook}`?", stacklevel=1
            )
    return found


def name_of(algorithm: type[Algorithm]) -> str:
    """What `algo.name` calls a class."""
    built_in = {find_algorithm(name): name for name in ALGORITHMS}
    module, qualified = algorithm.__module__, algorithm.__qualname__
    name = built_in.get(algorithm, f"py:{module}:{qualified}")
    if getattr(sys.modules.get(module), qualified, None) is not algorithm:
        while _GIVEN.setdefault(name, algorithm) is not algorithm:  # A factory's have one name.
            name += "_"
    return name


def read_config(given: Any, vet: Callable[[str], None] | None = None) -> Any:
    """The settings under `algo`, as the class that their algorithm has for them."""
    if isinstance(given, LearnerConfig):
        given = dump_config(given)
    if not isinstance(given := {} if given is None else given, dict):
        return given
    name = str(given.get("name", "qmix"))
    try:
        if vet:
            vet(name)
        return find_config(name).model_validate(given)
    except Exception:  # Importing the user's module can raise anything. It will again, if used.
        if not vet or name.lower() in ALGORITHMS:
            raise
        return UnloadedConfig.model_validate(given)


def dump_config(config: LearnerConfig) -> JsonDict:
    """Refuses settings whose class would be lost, as only their `name` is saved."""
    kinds = map(find_config, (*ALGORITHMS, config.name))
    if type(config) not in (*kinds, UnloadedConfig):
        raise InputError(
            f"algo.name: {config.name} does not take a {type(config).__qualname__}. Make that the "
            "Config of an algorithm of your own, and give that one's name, as py:MODULE:NAME."
        )
    return config.model_dump()


def make_learner(config: LearnerConfig, spec: EnvSpec, shards: Shards) -> Learner:
    algorithm = find_algorithm(config.name)
    if not isinstance(spec.actions, algorithm.actions):
        takes = " or ".join(kind.__name__ for kind in algorithm.actions)
        able = [x for x in ALGORITHMS if isinstance(spec.actions, find_algorithm(x).actions)]
        raise InputError(
            f"algo.name: {config.name} takes {takes} actions, and this environment's are "
            f"{type(spec.actions).__name__}. Use the preset {' or '.join(able)}."
        )
    return algorithm.make_learner(config, spec, shards)
