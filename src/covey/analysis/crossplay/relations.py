"""Which entries of a cross-play are strangers to each other, and which are related."""

import warnings

import numpy as np
from jaxtyping import Bool

from covey.core.policy_reference import (
    PolicyReference,
)
from covey.runs.ancestry import Ancestry, ancestry
from covey.runs.references import PolicyLoader

Related = Bool[np.ndarray, "row column"]


def random_seed(entry: PolicyReference, loader: PolicyLoader) -> tuple[int, int | None]:
    """Return a value that is equal for entries that drew the same random numbers in training."""
    return loader.open(entry.run).experiment.seed, entry.seed


def find_related(
    rows: list[PolicyReference], columns: list[PolicyReference], loader: PolicyLoader
) -> Related:
    """Return which pairs are not strangers, with one warning for each two runs that have any."""
    ancestries = {
        run: ancestry(loader.open(run)) for run in {entry.run for entry in rows + columns}
    }
    related = np.zeros((len(rows), len(columns)), bool)
    reasons: dict[frozenset[str], str] = {}
    for i, row in enumerate(rows):
        for j, column in enumerate(columns):
            pair = ancestries[row.run][row.seed or 0], ancestries[column.run][column.seed or 0]
            if reason := _relation(row, column, *pair, loader):
                related[i, j] = True
                if row != column:
                    reasons.setdefault(frozenset((row.run, column.run)), reason)
    for reason in reasons.values():
        warnings.warn(f"Pairs that are not strangers are left out: {reason}.", stacklevel=3)
    return related


def _relation(
    a: PolicyReference, b: PolicyReference, of_a: Ancestry, of_b: Ancestry, loader: PolicyLoader
) -> str | None:
    if random_seed(a, loader) == random_seed(b, loader):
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
