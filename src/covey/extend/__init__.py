"""All that covey's algorithms are made of, for writing your own: see docs/extend.md."""

import importlib
from typing import TYPE_CHECKING, Any

from covey.core.errors import InputError
from covey.core.settings import Count, CountOrZero, Fraction, NonNegative, Positive, Settings, Word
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
from covey.learning.config import LearnerConfig, OptimiserConfig, PolicySources
from covey.learning.pool_config import PoolConfig
from covey.learning.ppo_config import PPOConfig
from covey.learning.q_config import QConfig, ReplayConfig, TransfQMixConfig
from covey.networks.config import MixerConfig, NetworkConfig, TransformerConfig

if TYPE_CHECKING:
    from covey.extend.parts import *  # noqa: F403

# The rest is imported when it is first asked for, so settings can be read without the wait for JAX.
_PARTS = "covey.extend.parts"
_BUILT_ON_THIS = dict.fromkeys(("VDN", "QMIX", "TransfQMix"), "covey.algorithms.mixing")
_BUILT_ON_THIS |= {"MAPPO": "covey.algorithms.mappo", "check_algorithm": "covey.training.abilities"}


def __dir__() -> list[str]:
    names = {*globals(), *vars(importlib.import_module(_PARTS)), *_BUILT_ON_THIS}
    return sorted(x for x in names - {"Any", "TYPE_CHECKING", "importlib", "parts"} if x[0] != "_")


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return __dir__()
    home = _BUILT_ON_THIS.get(name, _PARTS)
    if name[0] == "_" or not hasattr(module := importlib.import_module(home), name):
        raise AttributeError(f"module 'covey.extend' has no attribute '{name}'")
    return getattr(module, name)
