"""Cross-play: how well agents that were trained apart do together, or against each other.

Each seed of each run is an entry. Entries, not episodes, are the units that intervals are over.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any

import jax
import numpy as np
from jaxtyping import Bool, Float

from covey.analysis.crossplay.pairs import play_pairs
from covey.analysis.crossplay.relations import Entry, Related, find_related
from covey.analysis.crossplay.tournament import standings, tournament
from covey.config.experiment import Experiment
from covey.config.loading import (
    EnvArgument,
    check_changes,
    load_experiment,
    split_env,
)
from covey.config.space import grid_points
from covey.core.errors import InputError, blamed_on_setting
from covey.core.groups import Places
from covey.core.settings import JsonDict, with_values
from covey.envs.config import OBJECT_ID
from covey.envs.registry import open_env
from covey.envs.task import Task
from covey.envs.wrappers import Wrapper
from covey.networks.network import check_plays
from covey.planning.groups import with_groups
from covey.planning.task import make_task
from covey.policies.joint import Lineup
from covey.policies.policy import AbstractPolicy
from covey.runs.run import Run

Runs = Sequence[Run | str | PathLike] | Run | str | PathLike
Matrix = Float[np.ndarray, "entry partner"]
MOST_TESTS = 1000
"""The most points that a grid may have. Each compiles its own programs."""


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
    points = grid_points(grid or {}, limit=MOST_TESTS)
    rows, held_out = _entries(runs, trust), _entries(partners, trust)
    if len(rows) < (1 if held_out else 2):
        raise InputError(
            "Cross-play needs two entries or more. Name more runs, or train with seeds=8."
        )
    everyone = rows + held_out
    opened = list(dict.fromkeys(entry.run for entry in everyone))
    arenas = [_arena(opened, overrides, point, env) for point in points]
    kind = "best" if best else "final"
    casts = [
        [run.read_policy(seed, kind, task.spec) for run, seed in everyone] for _, task in arenas
    ]
    related = find_related(rows, held_out or rows)

    opposed = arenas[0][1].spec.opposed
    played: list[Any] = [
        (tournament if opposed else play_pairs)(
            *arena, policies[: len(rows)], policies[-len(held_out or rows) :], episodes
        )
        for arena, policies in zip(arenas, casts, strict=True)
    ]

    def summary(found: Any) -> JsonDict:
        apart = bool(held_out)
        if opposed:
            return standings(found, episodes, related, apart)
        return _summarise(found, rows, related, apart)

    return {
        "entries": [str(entry) for entry in rows],
        "partners": [str(entry) for entry in held_out],
        "episodes": episodes,
        "related": related.tolist(),
        **summary(jax.tree.map(lambda *each: np.mean(each, axis=0), *played)),
        "grid": [
            {"settings": point, "env": experiment.env.model_dump(mode="json")} | summary(found)
            for point, (experiment, _), found in zip(points, arenas, played, strict=True)
        ],
    }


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


def _summarise(matrix: Matrix, rows: list[Entry], related: Related, held_out: bool) -> JsonDict:
    """Return the scores of all entries, and of each run's seeds alone."""
    by_run = []
    for run in dict.fromkeys(entry.run for entry in rows):
        own = [entry.run is run for entry in rows]
        cells: Any = own if held_out else np.ix_(own, own)
        by_run.append({"path": str(run.path)} | scores(matrix[cells], held_out, related[cells]))
    overall = scores(matrix, held_out, related, [entry.random_seed for entry in rows])
    return {"matrix": matrix.tolist(), **overall, "runs": by_run}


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
        plain = open_env(experiment.env)
        options = Wrapper(plain).crossplay_options
    experiment = changed(runs[0], options)
    config = experiment.env
    if config.id.lower() == runs[0].experiment.env.id.lower():
        config = config.as_trained(runs[0].spec)
    task = make_task(config, given)
    _check_fit(runs, task, config.id)
    same_format = {"format": config.format}
    own = {run: changed(run, options).env.model_copy(update=same_format) for run in runs}
    if others := [str(run.path) for run in runs if own[run] != experiment.env]:
        warnings.warn(
            f"The environment's settings in {', '.join(others)} differ from those in "
            f"{runs[0].path}, which every pair plays under.",
            stacklevel=3,
        )
    seatings: list[Places] = [(0,)]
    if task.spec.opposed:
        experiment = with_groups(with_values(experiment, {"env.sides": True}), task)
        seatings = [seats for group in experiment.groups.values() for seats in group.rotation]
    for run in runs:
        with blamed_on_setting(str(run.path)):
            _check_seatings(run.blank_policy(task.spec), seatings)
    return experiment, task


def _check_fit(runs: list[Run], task: Task, name: str) -> None:
    if task.spec.agents < 2:
        raise InputError(f"env: cross-play needs several seats, but {name} has only one agent.")
    for run in runs:
        try:
            check_plays(run.spec, task.spec, run.experiment.algo.network)
        except InputError as error:
            reason = str(error).removeprefix("env: ")
            raise InputError(f"{run.path} cannot play in {name}: {reason}") from error


def _check_seatings(policy: AbstractPolicy, seatings: list[Places]) -> None:
    """Refuse a policy whose agents depend on each other, if a seating would part them.

    Each policy is run for the whole table, so it would hear itself and never its partner.
    """
    parts = [(policy, set(range(policy.spec.agents)))]
    if isinstance(policy, Lineup):
        parts = [(policy.parts[name], set(x.reads(policy.spec))) for name, x in policy.groups]
    for seats in seatings:
        policy.check_takes(seats)
        for part, own in parts:
            is_parted = own.intersection(seats) and own.difference(seats)
            if is_parted and not part.decentralised:
                raise InputError(
                    "its policy does not declare itself `decentralised`, so it cannot share a "
                    "team with another."
                )
