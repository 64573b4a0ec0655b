"""Cross-play between opponents: who beats whom, and Elo's ratings."""

import warnings
from collections.abc import Sequence

import jax
import numpy as np
from jaxtyping import Float

from covey.analysis.crossplay.payoffs import payoff_matrix
from covey.analysis.crossplay.relations import Related
from covey.core.settings import JsonDict
from covey.envs.task import Task
from covey.planning.plan import RunPlan
from covey.policies.policy import AbstractPolicy
from covey.rollouts.episodes import RATES

Results = Float[np.ndarray, "row column"]
ELO = 400 / np.log(10)


def tournament(
    plan: RunPlan,
    task: Task,
    rows: Sequence[AbstractPolicy],
    columns: Sequence[AbstractPolicy],
    episodes: int,
) -> JsonDict:
    """Each row takes each group's seats against each column. The rates are over all groups."""
    groups = {
        name: payoff_matrix(plan.experiment, task, rows, columns, episodes, group.assignments)
        for name, group in plan.groups.items()
    }
    for name in (
        name for name, own in groups.items() if len(groups) > 1 and not own["win_rate"].any()
    ):
        warnings.warn(
            f"{name} never out-earns the others, so wins and ratings say little. Read the returns.",
            stacklevel=1,
        )
    return {"groups": groups} | {
        rate: np.mean([own[rate] for own in groups.values()], 0) for rate in RATES
    }


def standings(rates: JsonDict, episodes: int, related: Related, held_out: bool) -> JsonDict:
    """`matrix` has the row's score: 1 for a win, ½ for a draw. `elo` has any partners last.

    Only games between strangers are rated.
    """
    score = rates["win_rate"] + rates["draw_rate"] / 2
    rows, columns = score.shape
    everyone = rows + columns if held_out else rows
    games = np.where(related, 0, episodes * len(rates["groups"]))
    points = np.zeros((everyone, everyone))
    points[:rows, -columns:] += games * score
    points[-columns:, :rows] += (games * (1 - score)).T
    plain = jax.tree.map(np.ndarray.tolist, rates)
    return {"matrix": score.tolist(), **plain, "elo": _ratings(points)}


def _ratings(points: Results) -> list[float | None]:
    """Rate the first player that has a game, and all whom games link to it. The rest get None."""
    from scipy.sparse.csgraph import connected_components  # Slow to import.

    ratings: list[float | None] = [None] * len(points)
    met = (points + points.T) > 0
    if met.any():
        _, components = connected_components(met)
        linked = np.flatnonzero(components == components[met.any(axis=1).argmax()])
        for player, rating in zip(linked, elo(points[np.ix_(linked, linked)]), strict=True):
            ratings[player] = float(rating)
    return ratings


def elo(points: Results) -> Float[np.ndarray, " player"]:
    """The likeliest ratings, given the points that each took from each other. The first's is 0.

    Each pair that met gets one more draw, so that a clean sweep has a finite rating.
    """
    from scipy.optimize import minimize  # Slow to import.
    from scipy.special import expit

    points = (points + ((points + points.T) > 0) / 2) * (1 - np.eye(len(points)))

    def surprise(others: np.ndarray) -> tuple[float, np.ndarray]:
        lead = np.subtract.outer(*[np.r_[0, others]] * 2)
        missed = points * expit(-lead)
        return (points * np.logaddexp(0, -lead)).sum(), (missed.sum(0) - missed.sum(1))[1:]

    return ELO * np.r_[0, minimize(surprise, np.zeros(len(points) - 1), jac=True).x]
