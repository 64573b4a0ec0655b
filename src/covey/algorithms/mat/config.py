"""The settings of MAT and Sable."""

from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from covey.algorithms.ppo.config import PPOConfig
from covey.core.errors import InputError
from covey.core.settings import Count, Fraction, Positive, Settings
from covey.networks.config import NetworkConfig


class BlockConfig(Settings):
    """The encoder's and the decoder's blocks, and the two heads that follow them."""

    width: Annotated[Count, Field(le=2**16)] = 64
    """The size of the token (the embedding) that represents each agent."""
    count: Annotated[Count, Field(le=256)] = 1
    """The number of blocks in the encoder. The decoder has the same number."""
    heads: Count = 1
    """The number of attention or retention heads. It must divide algo.blocks.width."""
    feedforward: bool = True
    """Whether each block ends with a feedforward network."""
    normalise_outputs: bool = False
    """Whether an RMS norm precedes the last layer of the policy, and that of the value.

    With the norm, the value also starts near zero.
    """

    @model_validator(mode="after")
    def _check_heads(self) -> Self:
        if self.width % self.heads != 0:
            raise InputError(
                f"algo.blocks.heads: {self.heads} does not divide algo.blocks.width "
                f"({self.width}). Change one of the two."
            )
        return self


class RetentionConfig(BlockConfig):
    step_encoding: bool = True
    """Whether retention adds a sinusoidal encoding of the episode's step to its inputs."""
    decay: Fraction = 0.8
    """Roughly the fraction of the retention state, the team's memory, that survives each step."""


class MATConfig(PPOConfig):
    lr: Positive = 1e-3
    network: NetworkConfig = NetworkConfig(layers=(), memory="none")
    blocks: BlockConfig = BlockConfig()

    @model_validator(mode="after")
    def _check_whole_team(self) -> Self:
        reason = f"{self.name} has its own network, which sees the whole team"
        self.network.refuse("communication", "factory", reason=reason)
        if self.pool.stored or self.population_entropy:
            name = "pool" if self.pool.stored else "population_entropy"
            raise InputError(
                f"algo.{name}: {self.name} chooses for the whole team at once, from all its "
                "observations, so it cannot share the seats with other policies. Use mappo."
            )
        return self

    def meaning(self) -> dict[str, Any]:
        """Return the settings that change what the weights mean, which include the blocks'."""
        return super().meaning() | {f"blocks.{name}": value for name, value in self.blocks}

    def idle(self) -> dict[str, str]:
        """Return the settings that have no effect, each with what it would need to have one."""
        return super().idle() | {"encode_state": "mappo"}


class SableConfig(MATConfig):
    blocks: RetentionConfig = RetentionConfig()
