"""The places where a subclass adds to PPO or to Q-learning. They are the same in both."""

import functools
from abc import abstractmethod
from typing import Any, ClassVar

import jax.numpy as jnp
from jaxtyping import Array, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.rollout import Rollout
from covey.core.spec import EnvSpec
from covey.learning.base import Algorithm, Learner
from covey.maths.averages import Mean, Metrics, Shards, masked_mean
from covey.multiagent.league import League
from covey.multiagent.pool import PartnerPool
from covey.networks.network import Network, Outputs
from covey.networks.torsos import Head
from covey.policies.policy import PerAgent, Policy

_LOGGED = ("grad_norm", "learning_rate", "intrinsic_reward", "epsilon", "skipped")
_YIELDING = {"explained_variance", "head_entropy"}  # A subclass may log its own by these names.


class BaseLearner(Algorithm):
    """An algorithm whose policy is one `Network`. In its state, `model` is what gradients train."""

    stochastic: ClassVar[bool]

    @classmethod
    def make_learner(cls, config: Any, spec: EnvSpec, shards: Shards) -> Learner:
        learner, pool = cls(config, spec, shards), config.pool
        return (League if pool.league else PartnerPool)(learner, pool) if pool.stored else learner

    @classmethod
    @abstractmethod
    def heads(cls, config: Any, spec: EnvSpec) -> dict[str, Head]:
        """The outputs of the agents' network. Add to `super().heads(config, spec)`."""

    def aux_weights(self, key: PRNGKeyArray) -> Any:
        """More weights for the optimiser to train: `state.model.aux`."""

    def aux_state(self, key: PRNGKeyArray) -> Any:
        """More arrays to keep, for an override of `update` to change: `state.aux`."""

    def intrinsic_reward(self, state: Any, rollout: Rollout) -> PerAgent | None:
        """A reward [time, env, agent] to add for learning. It is logged apart from returns."""
        return None

    def aux_losses(self, state: Any, samples: Any, outputs: Outputs) -> Metrics:
        """Means to add to a batch's loss, and to log. One with no gradient is only logged."""
        return {}

    @classmethod
    def make_policy(cls, config: Any, spec: EnvSpec, key: PRNGKeyArray) -> Policy:
        return Policy(Network(config.network, spec, cls.heads(config, spec), key), cls.stochastic)

    def _bonus(self, state: Any, rollout: Rollout) -> tuple[Array, Metrics]:
        """The intrinsic reward of the living."""
        reward, alive = self.intrinsic_reward(state, rollout), rollout.timestep.alive
        if reward is None:
            return jnp.zeros(alive.shape), {}
        if jnp.shape(reward) != alive.shape:
            raise InputError(
                f"{self.config.name}: intrinsic_reward must have the shape [time, env, agent], "
                f"{alive.shape}, not {jnp.shape(reward)}."
            )
        return jnp.where(alive, reward, 0), {"intrinsic_reward": masked_mean(reward, alive)}

    def with_aux(self, loss: Mean, metrics: Metrics, *batch: Any) -> tuple[Mean, Metrics]:
        """A loss and its metrics, with those of `aux_losses(*batch)`."""
        terms, taken = self.aux_losses(*batch), {*metrics, *_LOGGED} - _YIELDING
        for name, term in terms.items():
            if name in taken or not isinstance(term, Mean) or jnp.ndim(term.total):
                raise InputError(
                    f"{self.config.name}: aux_losses' '{name}' must have a new name, and be "
                    "masked_mean(values, mask) for values and a mask of one shape."
                )
        return functools.reduce(self.shards.add, terms.values(), loss), metrics | terms
