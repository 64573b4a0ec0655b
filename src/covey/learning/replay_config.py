"""The settings of a replay buffer. They can be read without importing JAX."""

from typing import Annotated, Literal

from covey.core.settings import Count, CountOrZero, Settings, Word, unused_unless


class ReplayConfig(Settings):
    """The settings under `algo.replay.`."""

    kind: Annotated[Literal["windows", "episodes", "none"], Word] = "windows"
    """What is replayed: windows of steps, whole episodes, or none (only the last rollout)."""
    capacity: Count = 100_000
    """The number of steps that each seed stores. A truncated episode takes one extra step."""
    window: Count = 20
    """The number of steps in each window that are learned from."""
    burn_in: CountOrZero = 0
    """The number of steps before each window that are replayed only to refresh the memory."""
    stride: Count = 4
    """The number of steps between the possible starts of windows. At most `window` is used."""

    def idle(self) -> dict[str, str]:
        unused = unused_unless(
            self.kind == "windows", "algo.replay.kind=windows", "window burn_in stride"
        )
        return unused | unused_unless(self.kind != "none", "a replay buffer", "capacity")
