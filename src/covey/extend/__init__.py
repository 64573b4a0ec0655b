"""All that covey's algorithms are made of, for writing your own: see docs/extend.md."""

import importlib
from typing import Any

from covey.core.errors import InputError
from covey.core.rollout import Outcome, Rollout, TimeStep, blank_timestep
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
from covey.envs.wrappers import Wrapper
from covey.learning.config import LearnerConfig, OptimiserConfig, PolicySources
from covey.learning.optimiser import Optimiser, learning_rate
from covey.learning.pool import PartnerPool
from covey.learning.pool_config import PoolConfig
from covey.learning.ppo import PPO, PPOState
from covey.learning.ppo_config import PPOConfig
from covey.learning.ppo_loss import PPOSamples, ppo_loss, successor_values
from covey.learning.protocol import ABILITIES, Algorithm, Clock, Learner, Workload
from covey.learning.q import QLearning, QState
from covey.learning.q_config import QConfig, ReplayConfig, TransfQMixConfig
from covey.learning.q_loss import QModel, QSamples, q_loss
from covey.learning.replay import Batch, ReplayRow, make_replay
from covey.maths import choice, losses
from covey.maths.averages import Mean, Metrics, Shards, masked_mean, single
from covey.maths.batching import if_any, select, take, total
from covey.maths.returns import agent_returns, best_value, lambda_returns
from covey.networks.bodies import Head
from covey.networks.config import MixerConfig, NetworkConfig, TransformerConfig
from covey.networks.critics import VALUE_HEAD, ActorCritic, EncodingCritic
from covey.networks.encoders import as_numbers, make_encoder
from covey.networks.layers import MLP, Dense
from covey.networks.memories import make_memory
from covey.networks.mixers import HyperMixer, Mixing, SumMixer, TransformerMixer
from covey.networks.network import Network
from covey.networks.normaliser import RunningNormaliser
from covey.networks.policy import AbstractPolicy, Policy, assess, choose, policy_heads
from covey.networks.transformer import Transformer
from covey.rollouts.protocol import Collector

# These are themselves built on this module, so they are imported when they are first asked for.
_LATER = dict.fromkeys(("VDN", "QMIX", "TransfQMix"), "covey.algorithms.mixing")
_LATER |= {"MAPPO": "covey.algorithms.mappo", "check_algorithm": "covey.training.abilities"}
__all__ = [
    name for name in [*dir(), *_LATER] if name[0] != "_" and name not in ("Any", "importlib")
]


def __getattr__(name: str) -> Any:
    if name not in _LATER:
        raise AttributeError(f"module 'covey.extend' has no attribute '{name}'")
    return getattr(importlib.import_module(_LATER[name]), name)
