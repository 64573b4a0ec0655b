"""Cross-play: how well agents that were trained apart do together, or against each other.

Each seed of each run is an entry. Entries, not episodes, are the units that intervals are over.
"""

import itertools
import warnings
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float

from covey.config.experiment import Experiment
from covey.config.loading import (
    EnvArgument,
    check_changes,
    load_experiment,
    split_env,
)
from covey.config.sides import with_groups
from covey.config.tasks import make_task
from covey.core.errors import InputError, blamed_on_setting
from covey.core.settings import JsonDict, with_values
from covey.envs.config import OBJECT_ID
from covey.envs.registry import make_env
from covey.envs.task import Task
from covey.envs.wrappers import Wrapper
from covey.networks.network import check_plays
from covey.runs.folder import RunFolder
from covey.runs.identity import policy_id
from covey.runs.run import Run
from covey.studies.pairs import play_pairs
from covey.studies.space import grid_points
from covey.studies.tournament import standings, tournament

Runs = Sequence[Run | str | PathLike] | Run | str | PathLike
Matrix = Float[np.ndarray, "entry partner"]


class Entry(NamedTuple):
    run: Run
    seed: int

    def __str__(self) -> str:
        return f"{self.run.path}:{self.seed}"


def crossplay(
    runs: Runs,
    overrides: Sequence[str] = (),
    /,
    *,
    partners: Runs = (),
    grid: Mapping[str, Sequence[Any]] | None = None,
    episodes: int = 1000,
    best: bool = False,
    env: EnvArgument = None,
    trust: bool = False,
) -> JsonDict:
    """Play every ordered pair of entries, and return what `covey crossplay --json` prints.

    Args:
        runs: Run folders. The first one's environment is played.
        overrides: Changes to `env.*`, `eval.greedy` or `seed`, as `key=value`.
        partners: Held-out runs. Each entry then meets these in seat 1, and not the other entries.
        grid: Values to try for some settings, in every combination: {"env.options.delay": [1, 2]}.
        episodes: For each pair and setting.
        env: An environment to play in, an `env.id`, or changes to the `env` settings.
    """
    if episodes < 1:
        raise InputError(f"episodes: should be 1 or more, not {episodes}.")
    rows, held_out = _entries(runs, trust), _entries(partners, trust)
    if len(rows) < (1 if held_out else 2):
        raise InputError(
            "Cross-play needs two entries or more. Name more runs, or train with seeds=8."
        )
    everyone = rows + held_out
    opened = list(dict.fromkeys(entry.run for entry in everyone))
    points = grid_points(grid or {})
    arenas = [_arena(opened, overrides, point, env) for point in points]
    kind = "best" if best else "final"
    casts = [
        [run.read_policy(seed, kind, task.spec) for run, seed in everyone] for _, task in arenas
    ]
    _warn_of_ties(rows, held_out)

    opposed = arenas[0][1].spec.opposed
    played: list[Any] = [
        (tournament if opposed else play_pairs)(
            *arena, policies[: len(rows)], policies[-len(held_out or rows) :], episodes
        )
        for arena, policies in zip(arenas, casts, strict=True)
    ]

    def summary(found: Any) -> JsonDict:
        apart = bool(held_out)
        return standings(found, episodes, apart) if opposed else _summarise(found, rows, apart)

    return {
        "entries": [str(entry) for entry in rows],
        "partners": [str(entry) for entry in held_out],
        "episodes": episodes,
        **summary(jax.tree.map(lambda *each: np.mean(each, axis=0), *played)),
        "grid": [
            {"settings": point, "env": experiment.env.model_dump(mode="json")} | summary(found)
            for point, (experiment, _), found in zip(points, arenas, played, strict=True)
        ],
    }


def scores(matrix: Matrix, held_out: bool = False) -> JsonDict:
    """Self-play, cross-play and their gap, each with a 95% interval; None if entries are too few.

    The cells in an entry's row and column all depend on that entry. So the interval is Student's,
    with the jackknife's standard error, from leaving out one entry at a time. For a plain mean
    over entries, that is the usual standard error. Held-out partners count as fixed.
    """
    from scipy.special import stdtrit  # Slow to import.

    def own(kept: np.ndarray) -> float:
        return matrix[kept, kept].mean()

    def crossed(kept: np.ndarray) -> float:
        if held_out:
            return matrix[kept].mean()
        return matrix[np.ix_(kept, kept)][~np.eye(len(kept), dtype=bool)].mean()

    everyone = np.arange(count := len(matrix))

    def estimate(name: str, score: Callable[[np.ndarray], float], fewest: float) -> JsonDict:
        value, interval = float(score(everyone)) if count >= fewest else None, None
        if value is not None and count > fewest:
            without = [score(np.delete(everyone, entry)) for entry in everyone]
            reach = float(stdtrit(count - 1, 0.975) * np.sqrt((count - 1) * np.var(without)))
            interval = [value - reach, value + reach]
        return {name: value, f"{name}_interval": interval}

    return {
        **estimate("self_play", own, np.inf if held_out else 1),
        **estimate("cross_play", crossed, 1 if held_out else 2),
        **estimate("gap", lambda kept: own(kept) - crossed(kept), np.inf if held_out else 2),
    }


def _summarise(matrix: Matrix, rows: list[Entry], held_out: bool) -> JsonDict:
    """The scores of all entries, and of each run's seeds alone."""
    by_run = []
    for run in dict.fromkeys(entry.run for entry in rows):
        own = [entry.run is run for entry in rows]
        part = matrix[own] if held_out else matrix[own][:, own]
        by_run.append({"path": str(run.path)} | scores(part, held_out))
    return {"matrix": matrix.tolist(), **scores(matrix, held_out), "runs": by_run}


def _entries(runs: Runs, trust: bool) -> list[Entry]:
    listed = [runs] if isinstance(runs, Run | str | PathLike) else runs
    opened = [Run(run, trust=trust) for run in listed]
    return [Entry(run, seed) for run in opened for seed in run.live_seeds()]


def _arena(
    runs: list[Run], overrides: Sequence[str], point: JsonDict, env: EnvArgument
) -> tuple[Experiment, Task]:
    """The first run's settings as changed for the test, and their task, which all runs must fit."""
    settings, given = split_env(env)

    def changed(run: Run, options: JsonDict) -> Experiment:
        """The user's changes come last, so they also prevail over the environment's `options`."""
        chosen = run.runnable(overrides, **settings | point)
        usual = load_experiment(chosen, env={"options": options}, eval={"greedy": False})
        return load_experiment(usual, overrides, **settings | point)

    options: JsonDict = {}
    experiment = changed(runs[0], options)
    allowed = "env.*", "eval.greedy", "seed", *["groups"] * runs[0].experiment.opposed
    check_changes(runs[0].experiment, experiment, "cross-play", *allowed)
    if experiment.env.id != OBJECT_ID:
        plain = make_env(experiment.env.id, experiment.env.options, experiment.env.host)
        options = Wrapper(plain).crossplay_options
    experiment = changed(runs[0], options)
    task = make_task(experiment.env, given)
    _check_fit(runs, task, experiment.env.id)
    if others := [str(run.path) for run in runs if changed(run, options).env != experiment.env]:
        warnings.warn(
            f"The environment's settings in {', '.join(others)} differ from those in "
            f"{runs[0].path}, which every pair plays under.",
            stacklevel=3,
        )
    sided = with_values(experiment, {"env.sides": True})
    return with_groups(sided, task) if task.spec.opposed else experiment, task


def _check_fit(runs: list[Run], task: Task, name: str) -> None:
    if task.spec.agents < 2:
        raise InputError(f"env: cross-play needs several seats, but {name} has only one agent.")
    for run in runs:
        try:
            check_plays(run.spec, task.spec, run.experiment.algo.network)
        except InputError as error:
            reason = str(error).removeprefix("env: ")
            raise InputError(f"{run.path} cannot play in {name}: {reason}") from error
        with blamed_on_setting(str(run.path)):
            (policy := run.blank_policy(task.spec)).check_takes([0])
        if not policy.decentralised:
            raise InputError(
                f"{run.path}: its policy does not declare itself `decentralised`, so it cannot "
                "share a team with another."
            )


def _warn_of_ties(rows: list[Entry], held_out: list[Entry]) -> None:
    """Warn, once for each two runs, of entries that are not the strangers they are taken for."""
    everyone = rows + held_out
    ties: dict[tuple[Run, Run, str], str] = {}
    lineages = {entry: policy_id(*entry) for entry in everyone}
    pools = {
        run: {member["lineage"] for member in RunFolder(run.path).read_record().get("pool") or []}
        for run in {entry.run for entry in everyone}
    }
    for a, b in itertools.product(rows, held_out) if held_out else itertools.combinations(rows, 2):
        if (a.run.experiment.seed, a.seed) == (b.run.experiment.seed, b.seed):
            ties.setdefault(
                (a.run, b.run, "seed"),
                f"{a} and {b} share a seed, so they are not independent. "
                "Train each run with another seed=N.",
            )
        for learner, partner in ((a, b), (b, a)):
            if lineages[partner] in pools[learner.run]:
                ties.setdefault(
                    (learner.run, partner.run, "pool"),
                    f"{learner} was trained against {partner}, so their score is not zero-shot.",
                )
    for message in ties.values():
        warnings.warn(message, stacklevel=3)
