"""Cross-play within a team: self-play, cross-play and their gap, with 95% intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from covey.analysis.crossplay.payoffs import Matrix
from covey.analysis.crossplay.relations import Related, training_seed
from covey.core.policy_reference import PolicyReference
from covey.core.settings import JsonDict
from covey.runs.references import PolicyLoader

RowMask = Bool[np.ndarray, " row"]


def team_scores(
    matrix: Matrix,
    rows: list[PolicyReference],
    related: Related,
    held_out: bool,
    loader: PolicyLoader,
) -> JsonDict:
    """Return the scores of all the policies together, and of each run's seeds alone."""
    by_run = []
    for run in dict.fromkeys(reference.run for reference in rows):
        in_run = [reference.run == run for reference in rows]
        cells: Any = in_run if held_out else np.ix_(in_run, in_run)
        by_run.append(
            {"path": run} | scores_with_intervals(matrix[cells], held_out, related[cells])
        )
    seeds = [training_seed(reference, loader) for reference in rows]
    overall = scores_with_intervals(matrix, held_out, related, seeds)
    return {"matrix": matrix.tolist(), **overall, "runs": by_run}


def scores_with_intervals(
    matrix: Matrix,
    held_out: bool = False,
    related: Related | None = None,
    cluster_labels: Sequence[Any] | None = None,
) -> JsonDict:
    """Return self-play, cross-play and their gap, each with a 95% interval.

    A score or an interval is None if there are too few policies for it.

    The cells in a policy's row and column all depend on that policy. So the interval is Student's,
    with the jackknife's standard error, from leaving out one policy at a time. For a plain mean
    over policies, that is the usual standard error.

    Args:
        held_out: The columns are held-out partners, which count as fixed. Otherwise the columns
            are the same policies as the rows.
        related: The pairs that are left out of cross-play, besides a policy with itself.
        cluster_labels: A label for each row. Rows with equal labels are not independent, so the
            jackknife leaves them out together.
    """
    unrelated = np.ones(matrix.shape, bool) if related is None else ~related
    if not held_out:
        unrelated = unrelated & ~np.eye(len(matrix), dtype=bool)

    def self_play(kept: RowMask) -> float | None:
        if held_out or not kept.any():
            return None
        return float(np.diag(matrix)[kept].mean())

    def cross_play(kept: RowMask) -> float | None:
        cells = unrelated & kept[:, None]
        if not held_out:
            cells &= kept[None, :]
        return float(matrix[cells].mean()) if cells.any() else None

    def gap(kept: RowMask) -> float | None:
        with_itself = self_play(kept)
        with_others = cross_play(kept)
        if with_itself is None or with_others is None:
            return None
        return with_itself - with_others

    labels = list(range(len(matrix)) if cluster_labels is None else cluster_labels)
    clusters = np.array([[label == name for label in labels] for name in dict.fromkeys(labels)])
    has_partner = unrelated.any(axis=1)
    clusters_with_partners = clusters[(clusters & has_partner).any(axis=1)]
    return {
        **_jackknife("self_play", self_play, clusters),
        **_jackknife("cross_play", cross_play, clusters_with_partners),
        **_jackknife("gap", gap, clusters),
    }


def _jackknife(
    name: str, score: Callable[[RowMask], float | None], clusters: Bool[np.ndarray, "cluster row"]
) -> JsonDict:
    """Return the score of all rows, and its interval from leaving out each cluster in turn."""
    from scipy.special import stdtrit  # SciPy is slow to import.

    value = score(np.ones(clusters.shape[1], bool))
    leave_one_out = [score(~cluster) for cluster in clusters]
    if value is None or None in leave_one_out:
        return {name: value, f"{name}_interval": None}
    degrees_of_freedom = len(clusters) - 1
    standard_error = np.sqrt(degrees_of_freedom * np.var(np.array(leave_one_out)))
    margin = float(stdtrit(degrees_of_freedom, 0.975) * standard_error)
    return {name: value, f"{name}_interval": [value - margin, value + margin]}
