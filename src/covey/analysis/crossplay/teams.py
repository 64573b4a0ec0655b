"""Cross-play within a team: self-play, cross-play and their gap, with 95% intervals."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool

from covey.analysis.crossplay.payoffs import Matrix
from covey.analysis.crossplay.relations import Related, random_seed
from covey.core.policy_reference import (
    PolicyReference,
)
from covey.core.settings import JsonDict
from covey.runs.references import PolicyLoader


def scores(
    matrix: Matrix,
    held_out: bool = False,
    related: Related | None = None,
    units: Sequence[Any] | None = None,
) -> JsonDict:
    """Return self-play, cross-play and their gap, each with a 95% interval, or None if too few.

    The cells in an entry's row and column all depend on that entry. So the interval is Student's,
    with the jackknife's standard error, from leaving out one entry at a time. For a plain mean
    over entries, that is the usual standard error. Held-out partners count as fixed.

    Args:
        related: The pairs that are left out of cross-play, besides an entry with itself.
        units: A label for each row. Rows with equal labels are not independent, and count as one.
    """
    count = len(matrix)
    strangers = np.ones(matrix.shape, bool) if related is None else ~related
    if not held_out:
        strangers = strangers & ~np.eye(count, dtype=bool)

    def own(kept: Bool[np.ndarray, " entry"]) -> float | None:
        if held_out or not kept.any():
            return None
        return float(np.diag(matrix)[kept].mean())

    def crossed(kept: Bool[np.ndarray, " entry"]) -> float | None:
        cells = strangers & kept[:, None]
        if not held_out:
            cells &= kept
        return float(matrix[cells].mean()) if cells.any() else None

    def gap(kept: Bool[np.ndarray, " entry"]) -> float | None:
        alone = own(kept)
        together = crossed(kept)
        return None if alone is None or together is None else alone - together

    labels = list(range(count) if units is None else units)
    groups = np.array([[label == unit for label in labels] for unit in dict.fromkeys(labels)])
    counted = groups[(groups & strangers.any(axis=1)).any(axis=1)]
    return {
        **_estimate("self_play", own, groups),
        **_estimate("cross_play", crossed, counted),
        **_estimate("gap", gap, groups),
    }


def _estimate(
    name: str,
    score: Callable[[Bool[np.ndarray, " entry"]], float | None],
    groups: Bool[np.ndarray, "group entry"],
) -> JsonDict:
    """Return the score of all entries, and its interval from leaving out each group in turn."""
    from scipy.special import stdtrit  # Slow to import.

    value = score(np.ones(groups.shape[1], bool))
    without = [score(~group) for group in groups]
    if value is None or None in without:
        return {name: value, f"{name}_interval": None}
    freedom = len(groups) - 1
    reach = float(stdtrit(freedom, 0.975) * np.sqrt(freedom * np.var(np.array(without))))
    return {name: value, f"{name}_interval": [value - reach, value + reach]}


def team_scores(
    matrix: Matrix,
    rows: list[PolicyReference],
    related: Related,
    held_out: bool,
    loader: PolicyLoader,
) -> JsonDict:
    """Return the scores of all entries, and of each run's seeds alone."""
    by_run = []
    for run in dict.fromkeys(entry.run for entry in rows):
        in_run = [entry.run == run for entry in rows]
        cells: Any = in_run if held_out else np.ix_(in_run, in_run)
        by_run.append({"path": run} | scores(matrix[cells], held_out, related[cells]))
    overall = scores(matrix, held_out, related, [random_seed(entry, loader) for entry in rows])
    return {"matrix": matrix.tolist(), **overall, "runs": by_run}
