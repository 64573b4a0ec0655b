"""The methods that a subclass overrides to add to PPO or to Q-learning."""

import copy
from abc import abstractmethod
from typing import Any, ClassVar, Self

import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep
from covey.core.spec import EnvSpec
from covey.learning.base import Algorithm
from covey.maths.averages import Mean, Metrics, masked_mean
from covey.networks.network import Network, Outputs
from covey.networks.torsos import Head
from covey.policies.policy import PerAgent, Policy

_RESERVED_METRICS = ("grad_norm", "learning_rate", "intrinsic_reward", "epsilon", "skipped")
"""The metrics that are logged after the loss, and would overwrite an auxiliary loss."""


class BaseLearner(Algorithm):
    """The base of PPO and Q-learning: an algorithm whose policy is one `Network`.

    Its state has a `model`, which is what gradients train.

    Attributes:
        stochastic: Whether the trained policy samples its actions, or takes the best.
    """

    stochastic: ClassVar[bool]
    _added_reward: PerAgent | None = None

    # These are the hooks.

    @classmethod
    @abstractmethod
    def heads(cls, config: Any, spec: EnvSpec) -> dict[str, Head]:
        """Return the outputs of the agents' network. Add to `super().heads(config, spec)`."""

    def aux_weights(self, key: PRNGKeyArray) -> Any:
        """Return more weights for the optimiser to train. They become `state.model.aux`."""

    def aux_state(self, key: PRNGKeyArray) -> Any:
        """Return more arrays to keep as `state.aux`, which an override of `update` may change."""

    def intrinsic_reward(self, state: Any, rollout: Rollout) -> PerAgent | None:
        """Return a reward [time, env, agent] to add for learning. No reported return counts it."""
        return None

    def aux_losses(self, state: Any, samples: Any, outputs: Outputs) -> Metrics:
        """Return named means to add to a batch's loss. A mean with no gradient is only logged."""
        return {}

    # These methods call the hooks.

    @classmethod
    def make_policy(cls, config: Any, spec: EnvSpec, key: PRNGKeyArray) -> Policy:
        network = Network(config.network, spec, cls.heads(config, spec), key)
        return Policy(network, cls.stochastic)

    def template_timestep(self) -> TimeStep:
        timestep = super().template_timestep()
        return timestep.with_hearing() if self.config.network.may_listen else timestep

    def to_store(self, rollout: Rollout) -> Rollout:
        """Return the rollout with the fields that `template_timestep` has."""
        return rollout.with_hearing() if self.config.network.may_listen else rollout

    def reward_bonus(self, state: Any, rollout: Rollout) -> tuple[PerAgent, Metrics]:
        """Return what to add to the rewards [time, env, agent], and its metrics. By default, 0.

        The bonus is the living agents' `intrinsic_reward`, plus any from `with_added_reward`.
        """
        alive = rollout.timestep.alive
        intrinsic = self.intrinsic_reward(state, rollout)
        metrics = {}
        if intrinsic is None:
            bonus = jnp.zeros(alive.shape)
        elif jnp.shape(intrinsic) == alive.shape:
            bonus = jnp.where(alive, intrinsic, 0)
            metrics["intrinsic_reward"] = masked_mean(intrinsic, alive)
        else:
            raise InputError(
                f"{self.config.name}: intrinsic_reward must have the shape [time, env, agent], "
                f"{alive.shape}, not {jnp.shape(intrinsic)}."
            )
        if self._added_reward is not None:
            bonus += self._added_reward
        return bonus, metrics

    def with_added_reward(self, reward: PerAgent) -> Self:
        """Return a copy of the algorithm whose `update` adds a wrapper's reward to the bonus."""
        algorithm = copy.copy(self)
        algorithm._added_reward = reward
        return algorithm

    def with_aux(self, loss: Mean, metrics: Metrics, *batch: Any) -> tuple[Mean, Metrics]:
        """Add the terms of `aux_losses(*batch)` to a loss and to its metrics."""
        terms = self.aux_losses(*batch)
        for name, term in terms.items():
            is_taken = name in metrics or name in _RESERVED_METRICS
            is_one_mean = isinstance(term, Mean) and jnp.ndim(term.total) == 0
            if is_taken or not is_one_mean:
                raise InputError(
                    f"{self.config.name}: aux_losses' '{name}' must have a new name, and be "
                    "masked_mean(values, mask) for values and a mask of one shape."
                )
            loss = self.shards.add(loss, term)
        return loss, metrics | terms
