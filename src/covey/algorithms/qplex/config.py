"""The settings of QPLEX."""

from covey import extend


class DuplexConfig(extend.MixerConfig):
    heads: extend.Count = 4
    """QPLEX: the heads whose sum weighs each advantage."""
    head_layers: tuple[extend.Count, ...] = ()
    """QPLEX: the widths of those heads' hidden layers. Matrix games need some."""


class QPLEXConfig(extend.QConfig):
    mixer: DuplexConfig = DuplexConfig()

    def idle(self) -> dict[str, str]:
        idle, own = super().idle(), ("mixer.hypernet_width", "mixer.heads", "mixer.head_layers")
        if self.mixer.factory is None:
            return {name: need for name, need in idle.items() if name not in own}
        return idle | dict.fromkeys(own, "the mixer of qplex")
