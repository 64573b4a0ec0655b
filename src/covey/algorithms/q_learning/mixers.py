"""The interface of a mixer, which turns the agents' utilities into the values that are learned.

A utility is one agent's Q-value of the action that it chose. The mixers themselves are with their
algorithms, in vdn.py, qmix.py, transfqmix.py and qplex/.
"""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
from jaxtyping import Array, Bool, Float

from covey.core.rollout import TimeStep
from covey.maths.averages import Shards
from covey.networks.network import Outputs

Utilities = Float[Array, "time sequence utility"]
GlobalState = Float[Array, "time sequence state"]
TeamValue = Float[Array, "time sequence 1"]


class Chosen(NamedTuple):
    """The actions behind the utilities.

    Attributes:
        actions: The chosen actions, one-hot. Those of dead agents are all zero.
        best: The utility of each agent's best legal action, which may be the chosen one.
        living: Which utilities belong to living agents.
    """

    actions: Float[Array, "time sequence utility choice"]
    best: Utilities
    living: Bool[Array, "time sequence utility"]


class MixerInputs(NamedTuple):
    """What a mixer may read besides the utilities.

    Attributes:
        state: The global state.
        chosen: The actions behind the utilities.
        mixing: What the mixer's `unroll` returned for these steps.
    """

    state: GlobalState
    chosen: Chosen | None
    mixing: Any


class Mixer(eqx.Module):
    """The base of a mixer. Q-learning calls only `unroll`, `mix` and `observe`.

    Most mixers define just `__call__(utilities, state)`.

    Attributes:
        gives_team_value: Whether the result is one value for the team, and not one for each agent.
    """

    gives_team_value: ClassVar[bool] = True

    @abstractmethod
    def __call__(self, *args: Any, **kwargs: Any) -> Any: ...

    def unroll(self, memory: Any, outputs: Outputs, timestep: TimeStep) -> tuple[Any, Any]:
        """Run a recurrent mixer over a sequence, given the outputs of the agents' network.

        Return the mixer's last memory, and the mixing weights of each step for `mix`. A `memory`
        of None stands for the initial memory.
        """
        return None, None

    def mix(self, utilities: Utilities, inputs: MixerInputs) -> Float[Array, "time sequence value"]:
        """Return the values to learn."""
        return self(utilities, inputs.state)

    def observe(self, timestep: TimeStep, shards: Shards) -> Any:
        """Return the mixer with its running statistics updated, if it has any."""
        return self


class ActionMixer(Mixer):
    """The base of a mixer that also reads which actions were chosen, as QPLEX's does."""

    @abstractmethod
    def __call__(self, utilities: Utilities, state: GlobalState, chosen: Chosen) -> TeamValue: ...

    def mix(self, utilities: Utilities, inputs: MixerInputs) -> TeamValue:
        assert inputs.chosen is not None
        return self(utilities, inputs.state, inputs.chosen)


class Independent(Mixer):
    """No mixing, as in IQL (Tan 1993): each utility is learned as a value."""

    gives_team_value: ClassVar[bool] = False

    def __call__(self, utilities: Utilities, state: GlobalState) -> Utilities:
        return utilities


class _PlainMixer(Mixer):
    """The interface around a user's module that only has `__call__(utilities, state)`."""

    module: Any

    def __call__(self, utilities: Utilities, state: GlobalState) -> TeamValue:
        return self.module(utilities, state)

    def observe(self, timestep: TimeStep, shards: Shards) -> Any:
        return self.module  # The state holds the user's module itself, never this adapter.


def as_mixer(module: Any) -> Mixer:
    """Give the interface to whatever `make_mixer` or `algo.mixer.factory` returned."""
    return module if isinstance(module, Mixer) else _PlainMixer(module)
