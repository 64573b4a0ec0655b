"""The one way to name a policy that another run has stored."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Literal

from covey.core.settings import CountOrZero, Folder, Settings, Word

_SPELLING = re.compile(r"(.*?)(?::(\d+))?(?:@(final|best|\d+))?", re.IGNORECASE | re.DOTALL)


class PolicyReference(Settings):
    """A stored policy, which users write as RUN, RUN:SEED, RUN@best, RUN@STEP or RUN:SEED@STEP."""

    run: Annotated[str, Folder]
    """The run folder. The run may have used any algorithm."""
    seed: CountOrZero | None = None
    """The index of one of the run's seeds. By default, the reference stands for all its seeds."""
    policy: Annotated[Literal["final", "best"], Word] | int = "final"
    """The policy to take: final, best, or the step of a snapshot (see log.snapshots)."""

    def __str__(self) -> str:
        text = self.run
        if self.seed is not None:
            text += f":{self.seed}"
        if self.policy != "final":
            text += f"@{self.policy}"
        return text

    def with_seed(self, seed: int) -> "PolicyReference":
        return self.model_copy(update={"seed": seed})


def split_reference(text: str) -> dict[str, Any]:
    """Return the fields of a `PolicyReference` that the text spells out."""
    match = _SPELLING.fullmatch(text)
    assert match is not None  # Any text matches, if only as the name of a folder.
    run, seed, policy = match.groups()
    fields: dict[str, Any] = {"run": run}
    if seed is not None:
        fields["seed"] = int(seed)
    if policy is not None:
        fields["policy"] = int(policy) if policy.isdigit() else policy.lower()
    return fields


def stored_policy(player: str) -> PolicyReference | None:
    """Return the stored policy that a player names, or None for learn, random or a function."""
    if player in ("learn", "random") or player.lower().startswith("py:"):
        return None
    return PolicyReference.model_construct(**split_reference(player))


def player_label(player: str) -> str:
    """Return a player's name in the log: the last part of a folder's or a function's name."""
    label = PurePath(player).name if stored_policy(player) else player.rpartition(":")[2]
    return label or "opponent"
