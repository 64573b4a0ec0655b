"""What a monitor sees of a run at an evaluation, and what it can do to the run."""

import re
from collections.abc import Mapping

import jax
import numpy as np
from jaxtyping import ArrayLike, Bool

from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.maths.arrays import Arrays
from covey.maths.batching import take
from covey.policies.policy import AbstractPolicy

_RESERVED_NAMES = re.compile("step|seed|seconds|failed|(train|eval)/.*")


class RunState:
    """A run at one of its evaluations, as `Monitor.evaluated` is given it.

    Attributes:
        steps: The number of environment steps that each seed has taken.
        seeds: The numbers of the seeds that were evaluated. A seed that has failed is left out.
        scores: The means over the evaluation's episodes, by names such as "return". Each array has
            an entry for each of `seeds`.
        finished: Whether `finish` has been called.
    """

    def __init__(
        self,
        rows: list[JsonDict],
        metric_names: set[str],
        scores: Arrays,
        evaluated: Bool[np.ndarray, " seed"],
        latest: AbstractPolicy,
        best: AbstractPolicy,
    ) -> None:
        indices = np.flatnonzero(evaluated)
        self._rows = [rows[index] for index in indices]
        self._taken_names = metric_names
        self._latest = take(latest, indices)
        self._best = take(best, indices)
        self.steps: int = rows[0]["step"]
        self.seeds: list[int] = [row["seed"] for row in self._rows]
        self.scores: Arrays = take(scores, indices)
        self.finished = False

    def policy(self, seed: int | None = None, *, best: bool = False) -> AbstractPolicy:
        """Return a copy of the policy of one of `seeds`, by default the first.

        With `best`, return that seed's best policy so far.
        """
        if seed is None:
            seed = self.seeds[0]
        if seed not in self.seeds:
            raise InputError(f"seed: this evaluation has the seeds {self.seeds}, not {seed}.")
        policies = self._best if best else self._latest
        return jax.device_put(take(policies, self.seeds.index(seed)))

    def log(self, numbers: Mapping[str, ArrayLike]) -> None:
        """Add numbers to this step's lines of metrics.jsonl, and so to the trackers.

        Each value is one number for all of `seeds`, or a number for each. One that is NaN or
        infinite is left out, as a metric with no samples is.
        """
        for name, value in numbers.items():
            if name in self._taken_names or _RESERVED_NAMES.fullmatch(name):
                raise InputError(f"log: rename '{name}', because covey's log uses that name.")
            try:
                by_seed = np.broadcast_to(np.asarray(value, float), len(self.seeds))
            except (TypeError, ValueError):
                raise InputError(
                    f"log: '{name}' should be a number, or a number for each of the seeds "
                    f"{self.seeds}, not {value!r:.200}."
                ) from None
            for row, number in zip(self._rows, by_seed, strict=True):
                if np.isfinite(number):
                    row[name] = number.item()

    def finish(self) -> None:
        """End the run at this step, for all its seeds. It gets its final scores as usual."""
        self.finished = True
