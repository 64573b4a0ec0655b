"""Which policies in a cross-play are related to each other.

Two policies are related if they drew the same random numbers in training, if either trained with
the other, or if they began from the same weights. They may then share conventions, so their result
says nothing of how well they do with a partner that they have never met.
"""

import warnings

import numpy as np
from jaxtyping import Bool

from covey.core.policy_reference import PolicyReference
from covey.runs.ancestry import Ancestry, ancestry
from covey.runs.references import PolicyLoader

Related = Bool[np.ndarray, "row column"]


def training_seed(reference: PolicyReference, loader: PolicyLoader) -> tuple[int, int | None]:
    """Return a value that is equal for policies that drew the same random numbers in training."""
    return loader.open(reference.run).experiment.seed, reference.seed


def find_related(
    rows: list[PolicyReference], columns: list[PolicyReference], loader: PolicyLoader
) -> Related:
    """Return which pairs are related, and warn once for each two runs that have such a pair."""
    runs = {reference.run for reference in rows + columns}
    ancestries = {run: ancestry(loader.open(run)) for run in runs}
    related = np.zeros((len(rows), len(columns)), bool)
    reasons: dict[frozenset[str], str] = {}
    for i, row in enumerate(rows):
        row_ancestry = ancestries[row.run][row.seed or 0]
        for j, column in enumerate(columns):
            column_ancestry = ancestries[column.run][column.seed or 0]
            if reason := _why_related(row, column, row_ancestry, column_ancestry, loader):
                related[i, j] = True
                if row is not column:  # A policy that is named twice gets a warning too.
                    reasons.setdefault(frozenset((row.run, column.run)), reason)
    for reason in reasons.values():
        warnings.warn(f"Related pairs are left out of the scores: {reason}.", stacklevel=3)
    return related


def _why_related(
    a: PolicyReference,
    b: PolicyReference,
    a_ancestry: Ancestry,
    b_ancestry: Ancestry,
    loader: PolicyLoader,
) -> str | None:
    if training_seed(a, loader) == training_seed(b, loader):
        return f"{a} and {b} share a seed. Train each run with another seed=N"
    a_met_b = bool(a_ancestry.partners & b_ancestry.weights)
    b_met_a = bool(b_ancestry.partners & a_ancestry.weights)
    if a_met_b and b_met_a:
        return f"{a} and {b} were trained together"
    if a_met_b:
        return f"{a} was trained against {b}"
    if b_met_a:
        return f"{b} was trained against {a}"
    if a_ancestry.weights & b_ancestry.weights:
        return f"{a} and {b} share weights, through init_from or a frozen group"
    return None
