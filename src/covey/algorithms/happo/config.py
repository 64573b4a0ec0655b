"""The settings of HAPPO."""

from typing import Self

from pydantic import field_validator, model_validator

from covey.algorithms.ppo.config import PPOConfig
from covey.core.errors import InputError
from covey.core.settings import Count, Positive
from covey.multiagent.config import PoolConfig
from covey.networks.config import NetworkConfig


class HAPPOConfig(PPOConfig):
    """PPO's settings, with HAPPO's defaults and a separate network for each agent."""

    network: NetworkConfig = NetworkConfig(shared=False)
    epochs: Count = 5
    minibatches: Count = 2
    max_grad_norm: Positive = 10.0

    @field_validator("pool")
    @classmethod
    def _refuse_a_pool(cls, pool: PoolConfig) -> PoolConfig:
        if pool.stored:
            raise InputError("algo.pool: only one seat learns, so happo has no team. Use mappo.")
        return pool

    @model_validator(mode="after")
    def _check_agents_are_separate(self) -> Self:
        reason = "happo updates one agent at a time, and a message changes the others' actions"
        self.network.refuse("communication", reason=reason)
        if self.network.shared:
            raise InputError(
                "algo.network.shared: happo's agents learn one after another, so each needs "
                "weights of its own. Set it to false, or use mappo."
            )
        return self
