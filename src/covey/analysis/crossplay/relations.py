"""Which entries of a cross-play are strangers to each other, and which are related."""

import warnings
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool

from covey.runs.ancestry import Ancestry, ancestry
from covey.runs.run import Run

Related = Bool[np.ndarray, "row column"]


class Entry(NamedTuple):
    run: Run
    seed: int

    def __str__(self) -> str:
        return f"{self.run.path}:{self.seed}"

    @property
    def random_seed(self) -> tuple[int, int]:
        """Entries that have the same one drew the same random numbers in training."""
        return self.run.experiment.seed, self.seed


def find_related(rows: list[Entry], columns: list[Entry]) -> Related:
    """Return which pairs are not strangers, with one warning for each two runs that have any."""
    ancestries = {run: ancestry(run) for run in {entry.run for entry in rows + columns}}
    related = np.zeros((len(rows), len(columns)), bool)
    reasons: dict[frozenset[Run], str] = {}
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            pair = ancestries[row.run][row.seed], ancestries[column.run][column.seed]
            if reason := _relation(row, column, *pair):
                related[i, j] = True
                if row != column:
                    reasons.setdefault(frozenset((row.run, column.run)), reason)
    for reason in reasons.values():
        warnings.warn(f"Pairs that are not strangers are left out: {reason}.", stacklevel=3)
    return related


def _relation(a: Entry, b: Entry, of_a: Ancestry, of_b: Ancestry) -> str | None:
    if a.random_seed == b.random_seed:
        return f"{a} and {b} share a seed. Train each run with another seed=N"
    a_met_b = bool(of_a.partners & of_b.weights)
    b_met_a = bool(of_b.partners & of_a.weights)
    if a_met_b and b_met_a:
        return f"{a} and {b} were trained together"
    if a_met_b:
        return f"{a} was trained against {b}"
    if b_met_a:
        return f"{b} was trained against {a}"
    if of_a.weights & of_b.weights:
        return f"{a} and {b} share weights, through init_from or a frozen group"
    return None
