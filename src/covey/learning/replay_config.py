"""The settings of a replay buffer. They can be read without importing JAX."""

from typing import Annotated, Literal

from covey.core.settings import Count, CountOrZero, Settings, Word, unless


class ReplayConfig(Settings):
    kind: Annotated[Literal["windows", "episodes", "none"], Word] = "windows"
    """windows of steps from a stored memory, whole episodes, or none: only the last rollout."""
    capacity: Count = 100_000
    """Steps kept, for each seed. A truncated episode takes one more than its length."""
    window: Count = 20
    """Windows: the steps that are learned from."""
    burn_in: CountOrZero = 0
    """Windows: earlier steps that are replayed first, only to refresh the stored memory."""
    stride: Count = 4
    """Windows: the steps, at most `window`, between the places where they can start."""

    def idle(self) -> dict[str, str]:
        idle = unless(self.kind == "windows", "algo.replay.kind=windows", "window burn_in stride")
        return idle | unless(self.kind != "none", "a replay", "capacity")
