"""VDN (Sunehag et al. 2018): Q-learning in which the team's value is the sum of the utilities."""

from typing import Any

from jaxtyping import PRNGKeyArray

from covey.algorithms.q_learning.learner import QLearning
from covey.algorithms.q_learning.mixers import GlobalState, Mixer, TeamValue, Utilities


class SumMixer(Mixer):
    """VDN's mixer: Q_tot = Σ q."""

    def __call__(self, utilities: Utilities, state: GlobalState) -> TeamValue:
        return utilities.sum(-1, keepdims=True)


class VDN(QLearning):
    """Q-learning from the team's reward, with a `SumMixer`."""

    team = True

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        return SumMixer()
