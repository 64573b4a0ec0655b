"""The settings of HAPPO."""

from typing import Self

from pydantic import field_validator, model_validator

from covey import extend


class HAPPOConfig(extend.PPOConfig):
    network: extend.NetworkConfig = extend.NetworkConfig(shared=False)
    epochs: extend.Count = 5
    minibatches: extend.Count = 2
    max_grad_norm: extend.Positive = 10.0

    @field_validator("pool")
    @classmethod
    def _no_pool(cls, pool: extend.PoolConfig) -> extend.PoolConfig:
        if pool.stored:
            raise extend.InputError("algo.pool: one seat learns, so happo has no team. Use mappo.")
        return pool

    @model_validator(mode="after")
    def _each_its_own(self) -> Self:
        if self.network.shared:
            raise extend.InputError(
                "algo.network.shared: happo's agents learn one after another, so each needs "
                "weights of its own. Set it to false, or use mappo."
            )
        return self
