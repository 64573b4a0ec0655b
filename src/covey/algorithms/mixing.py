"""Q-learning for teams: VDN, QMIX and TransfQMix, which differ in how they mix utilities."""

from typing import Any, Self

from jaxtyping import PRNGKeyArray
from pydantic import model_validator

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

    class Config(extend.QConfig):
        network: extend.NetworkConfig = extend.NetworkConfig(memory="transformer", memory_width=32)
        # Replay has no stored tokens for the mixer, so its windows need a burn-in.
        replay: extend.ReplayConfig = extend.ReplayConfig(burn_in=4)

        @model_validator(mode="after")
        def _has_tokens(self) -> Self:
            if not self.network.reads_entities:
                raise extend.InputError(
                    "algo.network.memory: transfqmix mixes with the tokens of transformer agents. "
                    "Set it to transformer, or use qmix."
                )
            return self

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        state = self.spec.state
        rows = state if isinstance(state, extend.Entities) else extend.Entities(1, state_size)
        return extend.TransformerMixer(self.config.mixer, self.config.network, rows, key)
