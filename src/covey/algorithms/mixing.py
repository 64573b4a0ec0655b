"""Q-learning for teams: VDN, QMIX and TransfQMix, which differ in how they mix utilities."""

from typing import Any

from jaxtyping import PRNGKeyArray

from covey import extend


class VDN(extend.QLearning):
    """Sunehag et al. (2018)."""

    team = True

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        return extend.SumMixer()


class QMIX(VDN):
    """Rashid et al. (2018)."""

    mixes_state = True

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        return extend.HyperMixer(self.config.mixer, utilities, state_size, key)


class TransfQMix(VDN):
    """Gallici et al. (2023)."""

    Config = extend.TransfQMixConfig

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        state = self.spec.state
        rows = state if isinstance(state, extend.Entities) else extend.Entities(1, state_size)
        return extend.TransformerMixer(self.config.mixer, self.config.network, rows, key)
