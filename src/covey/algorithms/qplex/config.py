"""The settings of QPLEX."""

from typing import Annotated

from pydantic import Field

from covey.algorithms.q_learning.config import QConfig
from covey.core.settings import Count
from covey.networks.config import MixerConfig

_Width = Annotated[Count, Field(le=2**20)]
_QPLEX_MIXER_SETTINGS = ("mixer.hypernet_width", "mixer.heads", "mixer.head_layers")


class DuplexConfig(MixerConfig):
    """The settings under `algo.mixer.`, with those that QPLEX adds."""

    heads: _Width = 4
    """The number of QPLEX's attention heads. Their sum weights each agent's advantage."""
    head_layers: Annotated[tuple[_Width, ...], Field(max_length=256)] = ()
    """The widths of the hidden layers of QPLEX's heads. Matrix games need at least one layer."""


class QPLEXConfig(QConfig):
    """Q-learning's settings, with those of the duplex duelling mixer."""

    mixer: DuplexConfig = DuplexConfig()

    def idle(self) -> dict[str, str]:
        unused = super().idle()
        if self.mixer.factory is not None:
            return unused | dict.fromkeys(_QPLEX_MIXER_SETTINGS, "the mixer of qplex")
        return {name: need for name, need in unused.items() if name not in _QPLEX_MIXER_SETTINGS}
