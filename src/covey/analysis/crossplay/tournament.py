"""Cross-play between opponents: who beats whom, and Elo ratings."""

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

PointsWon = Float[np.ndarray, "player opponent"]
"""The points that each player took from each opponent: 1 for a win, and ½ for a draw."""

_ELO_PER_LOGIT = 400 / np.log(10)
"""A lead of 400 Elo points means odds of ten to one."""


def play_tournament(
    plan: RunPlan,
    task: Task,
    rows: Sequence[AbstractPolicy],
    columns: Sequence[AbstractPolicy],
    episodes: int,
) -> JsonDict:
    """Play each row against each column, with the row in each group's seats in turn.

    Return the matrices of each group, and the rates of wins, draws and losses over all groups.
    """
    by_group = {
        name: payoff_matrix(plan.experiment, task, rows, columns, episodes, group.assignments)
        for name, group in plan.groups.items()
    }
    for name, matrices in by_group.items():
        if plan.has_several_groups and not matrices["win_rate"].any():
            warnings.warn(
                f"{name} never out-earns the other groups, so wins and ratings say little. "
                "Compare the returns instead.",
                stacklevel=1,
            )
    result: JsonDict = {"groups": by_group}
    for rate in RATES:
        result[rate] = np.mean([matrices[rate] for matrices in by_group.values()], axis=0)
    return result


def standings(rates: JsonDict, episodes: int, related: Related, held_out: bool) -> JsonDict:
    """Return a tournament's `rates` as lists, with a matrix of scores and everyone's rating.

    "matrix" has the row's mean score, which is 1 for a win and ½ for a draw. "elo" has the rows'
    ratings, followed by those of any held-out partners. Games between related policies are unrated.
    """
    score = rates["win_rate"] + rates["draw_rate"] / 2
    rows, columns = score.shape
    players = rows + columns if held_out else rows
    games = np.where(related, 0, episodes * len(rates["groups"]))
    points = np.zeros((players, players))
    points[:rows, -columns:] += games * score
    points[-columns:, :rows] += (games * (1 - score)).T
    rates_as_lists = jax.tree.map(np.ndarray.tolist, rates)
    return {"matrix": score.tolist(), **rates_as_lists, "elo": _comparable_ratings(points)}


def _comparable_ratings(points: PointsWon) -> list[float | None]:
    """Rate the first player that has a game, and all who are linked to it by games.

    Any other player's rating would be on a separate scale, so it is None.
    """
    from scipy.sparse.csgraph import connected_components  # SciPy is slow to import.

    ratings: list[float | None] = [None] * len(points)
    have_met = (points + points.T) > 0
    if have_met.any():
        _, components = connected_components(have_met)
        first_player = have_met.any(axis=1).argmax()
        linked = np.flatnonzero(components == components[first_player])
        for player, rating in zip(linked, elo(points[np.ix_(linked, linked)]), strict=True):
            ratings[player] = float(rating)
    return ratings


def elo(points: PointsWon) -> Float[np.ndarray, " player"]:
    """Return the maximum-likelihood ratings, with the first player's fixed at 0.

    Each pair that met is given one more draw, so that winning every game has a finite rating.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    have_met = (points + points.T) > 0
    points = points + np.where(have_met, 0.5, 0.0)
    np.fill_diagonal(points, 0)

    def loss_and_gradient(other_logits: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the negative log-likelihood, where P(i beats j) = sigmoid(logit_i - logit_j)."""
        logits = np.append(0, other_logits)
        lead = logits[:, None] - logits[None, :]
        loss = (points * np.logaddexp(0, -lead)).sum()
        unexpected_points = points * expit(-lead)
        gradient = unexpected_points.sum(0) - unexpected_points.sum(1)
        return loss, gradient[1:]

    fit = minimize(loss_and_gradient, np.zeros(len(points) - 1), jac=True)
    return _ELO_PER_LOGIT * np.append(0, fit.x)
