"""Q-learning for teams: VDN, QMIX and TransfQMix, which differ in how they mix utilities."""

from typing import Any

from jaxtyping import PRNGKeyArray

from covey.algorithms.q_learning.config import TransfQMixConfig
from covey.algorithms.q_learning.learner import QLearning
from covey.core.spec import Entities
from covey.networks.mixers import HyperMixer, SumMixer, TransformerMixer


class VDN(QLearning):
    """Sunehag et al. (2018)."""

    team = True

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        return SumMixer()


class QMIX(VDN):
    """Rashid et al. (2018)."""

    mixes_state = True

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        return HyperMixer(self.config.mixer, utilities, state_size, key)


class TransfQMix(VDN):
    """Gallici et al. (2023)."""

    Config = TransfQMixConfig

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        state = self.spec.state
        rows = state if isinstance(state, Entities) else Entities(1, state_size)
        return TransformerMixer(self.config.mixer, self.config.network, rows, key)
