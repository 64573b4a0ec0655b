"""The part of `covey.extend` that needs JAX."""

from covey.core.rollout import Outcome, Rollout, TimeStep, blank_timestep
from covey.envs.wrappers import Wrapper
from covey.kernels import add_norm
from covey.kernels.reference import layer_norm
from covey.learning.off_policy import replay_for, replay_workload, steps_if
from covey.learning.optimiser import Optimiser, learning_rate
from covey.learning.pool import PartnerPool
from covey.learning.ppo import PPO, PPOState
from covey.learning.ppo_loss import PPOSamples, policy_terms, ppo_loss, successor_values
from covey.learning.protocol import ABILITIES, Algorithm, Clock, Learner, Workload
from covey.learning.q import QLearning, QState
from covey.learning.q_loss import QModel, QSamples, q_loss
from covey.learning.replay import Batch, ReplayRow, make_replay
from covey.maths import choice, losses
from covey.maths.averages import Mean, Metrics, Shards, explained_variance, masked_mean, single
from covey.maths.batching import if_any, select, take, total
from covey.maths.returns import agent_returns, best_value, lambda_returns
from covey.networks.bodies import Head
from covey.networks.critics import VALUE_HEAD, ActorCritic, EncodingCritic, central
from covey.networks.encoders import as_numbers, make_encoder
from covey.networks.layers import MLP, Dense
from covey.networks.memories import make_memory
from covey.networks.mixers import (
    ActionMixer,
    Chosen,
    HyperMixer,
    Mixing,
    SumMixer,
    TransformerMixer,
)
from covey.networks.network import Network
from covey.networks.normaliser import RunningNormaliser
from covey.networks.policy import (
    AbstractPolicy,
    Action,
    Noise,
    Outputs,
    PerAgent,
    Policy,
    assess,
    choose,
    head_entropy,
    policy_heads,
)
from covey.networks.transformer import Transformer
from covey.rollouts.protocol import Collector
