"""The settings of MAT and Sable."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from covey.algorithms.ppo.config import PPOConfig
from covey.core.errors import InputError
from covey.core.settings import Count, Fraction, Settings
from covey.networks.config import NetworkConfig


class BlockConfig(Settings):
    width: Annotated[Count, Field(le=2**16)] = 64
    """The width of each agent's token."""
    count: Annotated[Count, Field(le=256)] = 1
    """Blocks in the encoder, and as many in the decoder."""
    heads: Count = 1
    """Heads of attention or retention. They divide the width among them."""

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.width % self.heads:
            raise InputError(
                f"algo.blocks.heads: {self.heads} does not divide algo.blocks.width ({self.width})."
            )
        return self


class RetentionConfig(BlockConfig):
    decay: Fraction = 0.8
    """About how much of the team's memory is left after each step."""


class MATConfig(PPOConfig):
    network: NetworkConfig = NetworkConfig(layers=(), memory="none")
    blocks: BlockConfig = BlockConfig()

    @model_validator(mode="after")
    def _one_team(self) -> Self:
        if self.pool.stored or self.population_entropy:
            name = "pool" if self.pool.stored else "population_entropy"
            raise InputError(
                f"algo.{name}: {self.name} chooses for the whole team at once, from all its "
                "observations, so it cannot share the seats. Use mappo."
            )
        return self

    def meaning(self) -> dict[str, Any]:
        return super().meaning() | {f"blocks.{name}": x for name, x in self.blocks}

    def idle(self) -> dict[str, str]:
        return super().idle() | {"encode_state": "mappo"}


class SableConfig(MATConfig):
    blocks: RetentionConfig = RetentionConfig()
