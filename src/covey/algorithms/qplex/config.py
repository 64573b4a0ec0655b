"""The settings of QPLEX."""

from typing import Annotated

from pydantic import Field

from covey.algorithms.q_learning.config import QConfig
from covey.core.settings import Count
from covey.networks.config import MixerConfig

_Width = Annotated[Count, Field(le=2**20)]


class DuplexConfig(MixerConfig):
    heads: _Width = 4
    """QPLEX: the heads whose sum weighs each advantage."""
    head_layers: Annotated[tuple[_Width, ...], Field(max_length=256)] = ()
    """QPLEX: the widths of those heads' hidden layers. Matrix games need some."""


class QPLEXConfig(QConfig):
    mixer: DuplexConfig = DuplexConfig()

    def idle(self) -> dict[str, str]:
        idle, own = super().idle(), ("mixer.hypernet_width", "mixer.heads", "mixer.head_layers")
        if self.mixer.factory is None:
            return {name: need for name, need in idle.items() if name not in own}
        return idle | dict.fromkeys(own, "the mixer of qplex")
