"""The parts that covey's algorithms are made of, for writing your own. See docs/extend.md.

This module only gathers names from the rest of covey. The built-in algorithms import the same names
from the modules that define them, and use no others.
"""

from types import SimpleNamespace

from covey.algorithms.mappo import MAPPO
from covey.algorithms.ppo.config import PPOConfig
from covey.algorithms.ppo.learner import (
    PPO,
    PPOSamples,
    PPOState,
    approximate_kl,
    clipped_policy_loss,
    clipped_value_loss,
    policy_terms,
    ppo_loss,
    standardise,
)
from covey.algorithms.pqn.config import PQNConfig
from covey.algorithms.pqn.learner import PQN, PQNVDN, PQNSamples, PQNState
from covey.algorithms.q_learning.config import QConfig, TransfQMixConfig
from covey.algorithms.q_learning.learner import (
    QLearning,
    QModel,
    QOutputs,
    QSamples,
    QState,
    q_loss,
    q_targets,
)
from covey.algorithms.q_learning.mixers import ActionMixer, Chosen, Independent, Mixer, MixerInputs
from covey.algorithms.qmix import QMIX, HyperMixer, Mixing
from covey.algorithms.transfqmix import TransformerMixer, TransfQMix
from covey.algorithms.vdn import VDN, SumMixer
from covey.core.errors import InputError
from covey.core.rollout import Outcome, Rollout, TimeStep, blank_timestep
from covey.core.settings import (
    Count,
    CountOrZero,
    Fraction,
    IgnoredBy,
    NonNegative,
    Positive,
    Settings,
    StoredRunOnly,
    Word,
    unused_unless,
)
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
from covey.diagnostics.algorithm import check_algorithm
from covey.diagnostics.network import check_network
from covey.envs.wrappers import Wrapper
from covey.kernels import add_norm
from covey.kernels.reference import layer_norm
from covey.learning.base import ABILITIES, Algorithm, Clock, Learner, Workload
from covey.learning.config import LearnerConfig, OptimiserConfig, OptimiserName, PolicySources
from covey.learning.hooks import BaseLearner
from covey.learning.off_policy import replay_for, replay_workload, steps_if
from covey.learning.optimiser import Optimiser, learning_rate, rollout_learning_rates
from covey.learning.replay import Batch, ReplayRow, make_replay
from covey.learning.replay_config import ReplayConfig
from covey.learning.time_limits import successor_values, trace_stops
from covey.maths import choice
from covey.maths.averages import (
    UNSHARDED,
    Mean,
    Metrics,
    Shards,
    explained_variance,
    masked_mean,
    moments,
    single,
)
from covey.maths.batching import if_any, select, take, total
from covey.maths.platform import on_cpu
from covey.maths.returns import agent_returns, best_value, lambda_returns, turn_based_rates
from covey.multiagent.config import PoolConfig, WithPool, WithPopulation
from covey.multiagent.pool import PartnerPool
from covey.networks.config import MixerConfig, NetworkConfig, TransformerConfig
from covey.networks.critics import VALUE_HEAD, ActorCritic, EncodingCritic, central
from covey.networks.custom import CustomMixer
from covey.networks.encoders import as_numbers, make_encoder
from covey.networks.factory import NetworkInputs
from covey.networks.layers import MLP, Dense
from covey.networks.memories import make_memory
from covey.networks.network import Network, Outputs
from covey.networks.normaliser import RunningNormaliser
from covey.networks.torsos import Head
from covey.networks.transformer import Embedding, Transformer
from covey.policies.policy import (
    AbstractPolicy,
    Action,
    Noise,
    PerAgent,
    Policy,
    assess,
    choose,
    head_entropy,
    policy_heads,
)
from covey.rollouts.protocol import Collector

losses = SimpleNamespace(
    approximate_kl=approximate_kl,
    clipped_policy_loss=clipped_policy_loss,
    clipped_value_loss=clipped_value_loss,
    standardise=standardise,
)
"""The terms of PPO's loss, for each sample. They are defined in algorithms/ppo/learner.py."""

__all__ = [
    "ABILITIES",
    "MAPPO",
    "MLP",
    "PPO",
    "PQN",
    "PQNVDN",
    "QMIX",
    "UNSHARDED",
    "VALUE_HEAD",
    "VDN",
    "AbstractPolicy",
    "Action",
    "ActionMixer",
    "ActorCritic",
    "Algorithm",
    "BaseLearner",
    "Batch",
    "Chosen",
    "Clock",
    "Collector",
    "Continuous",
    "Count",
    "CountOrZero",
    "CustomMixer",
    "Dense",
    "Discrete",
    "Embedding",
    "EncodingCritic",
    "Entities",
    "EnvSpec",
    "Fraction",
    "Grid",
    "Head",
    "HyperMixer",
    "IgnoredBy",
    "Image",
    "Independent",
    "InputError",
    "Learner",
    "LearnerConfig",
    "Mean",
    "Metrics",
    "Mixer",
    "MixerConfig",
    "MixerInputs",
    "Mixing",
    "MultiDiscrete",
    "Network",
    "NetworkConfig",
    "NetworkInputs",
    "Noise",
    "NonNegative",
    "Optimiser",
    "OptimiserConfig",
    "OptimiserName",
    "Outcome",
    "Outputs",
    "PPOConfig",
    "PPOSamples",
    "PPOState",
    "PQNConfig",
    "PQNSamples",
    "PQNState",
    "PartnerPool",
    "PerAgent",
    "Policy",
    "PolicySources",
    "PoolConfig",
    "Positive",
    "QConfig",
    "QLearning",
    "QModel",
    "QOutputs",
    "QSamples",
    "QState",
    "ReplayConfig",
    "ReplayRow",
    "Rollout",
    "RunningNormaliser",
    "Settings",
    "Shards",
    "StoredRunOnly",
    "SumMixer",
    "TimeStep",
    "TransfQMix",
    "TransfQMixConfig",
    "Transformer",
    "TransformerConfig",
    "TransformerMixer",
    "Vector",
    "WithPool",
    "WithPopulation",
    "Word",
    "Workload",
    "Wrapper",
    "add_norm",
    "agent_returns",
    "as_numbers",
    "assess",
    "best_value",
    "blank_timestep",
    "central",
    "check_algorithm",
    "check_network",
    "choice",
    "choose",
    "explained_variance",
    "head_entropy",
    "if_any",
    "lambda_returns",
    "layer_norm",
    "learning_rate",
    "losses",
    "make_encoder",
    "make_memory",
    "make_replay",
    "masked_mean",
    "moments",
    "on_cpu",
    "policy_heads",
    "policy_terms",
    "ppo_loss",
    "q_loss",
    "q_targets",
    "replay_for",
    "replay_workload",
    "rollout_learning_rates",
    "select",
    "single",
    "steps_if",
    "successor_values",
    "take",
    "total",
    "trace_stops",
    "turn_based_rates",
    "unused_unless",
]
