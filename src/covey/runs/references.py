"""Loading the stored policies that references name."""

from os import PathLike
from pathlib import Path

from covey.core.policy_reference import PolicyReference
from covey.core.spec import EnvSpec
from covey.policies.policy import AbstractPolicy
from covey.runs.stored_run import StoredRun


class PolicyLoader:
    """Reads policies for opponents, frozen groups, pools and cross-play, opening each run once."""

    def __init__(self, trust: bool) -> None:
        self._trust = trust
        self._runs: dict[Path, StoredRun] = {}

    def open(self, folder: str | PathLike) -> StoredRun:
        path = Path(folder)
        if path not in self._runs:
            self._runs[path] = StoredRun(folder, trust=self._trust)
        return self._runs[path]

    def seeds(self, reference: PolicyReference) -> list[int]:
        """Return the seed that the reference names, or else all that have not failed."""
        if reference.seed is not None:
            return [reference.seed]
        return self.open(reference.run).live_seeds()

    def read(self, reference: PolicyReference, spec: EnvSpec) -> AbstractPolicy:
        """Return the policy of the reference's seed, built to act in this environment."""
        assert reference.seed is not None
        return self.open(reference.run).read_policy(reference.seed, str(reference.policy), spec)

    def read_in_turn(
        self, reference: PolicyReference, spec: EnvSpec, count: int, *, first: int = 0
    ) -> list[AbstractPolicy]:
        """Return `count` policies, taking the reference's seeds in turn from the `first`-th."""
        seeds = self.seeds(reference)
        chosen = [seeds[(first + number) % len(seeds)] for number in range(count)]
        return [self.read(reference.with_seed(seed), spec) for seed in chosen]
