"""Cross-play: how well agents that were trained apart do together, or against each other.

Each seed of each run is an entry. Entries, not episodes, are the units that intervals are over.
"""

import warnings
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import jax
import numpy as np

from covey.analysis.crossplay.payoffs import payoff_matrix
from covey.analysis.crossplay.relations import find_related
from covey.analysis.crossplay.teams import team_scores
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
from covey.core.policy_reference import (
    PolicyReference,
)
from covey.core.settings import JsonDict, with_values
from covey.envs.config import OBJECT_ID
from covey.envs.registry import open_env
from covey.envs.task import Task
from covey.envs.wrappers import Wrapper
from covey.networks.network import check_plays
from covey.planning.plan import RunPlan, make_plan, read_plan
from covey.planning.task import make_task
from covey.policies.joint import JointPolicy
from covey.policies.policy import AbstractPolicy
from covey.runs.references import PolicyLoader
from covey.runs.run import Run
from covey.runs.stored_run import StoredRun

Runs = Sequence[Run | str | PathLike] | Run | str | PathLike
_FIRST_SEAT = ((0,),)
"""In a team, the row's policy plays seat 0, and the column's plays the rest."""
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
    loader = PolicyLoader(trust)
    rows = _entries(runs, loader)
    held_out = _entries(partners, loader)
    if len(rows) < (1 if held_out else 2):
        raise InputError(
            "Cross-play needs two entries or more. Name more runs, or train with seeds=8."
        )
    columns = held_out or rows
    opened = list(dict.fromkeys(loader.open(entry.run) for entry in rows + held_out))
    games = [_game(opened, overrides, point, env) for point in points]
    kind = {"policy": "best" if best else "final"}
    policies = [
        [loader.read(entry.model_copy(update=kind), task.spec) for entry in rows + held_out]
        for _, task in games
    ]
    related = find_related(rows, columns, loader)

    opposed = games[0][1].spec.opposed
    played: list[Any] = []
    for (plan, task), players in zip(games, policies, strict=True):
        row_players = players[: len(rows)]
        column_players = players[-len(columns) :]
        if opposed:
            played.append(tournament(plan, task, row_players, column_players, episodes))
        else:
            payoffs = payoff_matrix(
                plan.experiment, task, row_players, column_players, episodes, _FIRST_SEAT
            )
            played.append(payoffs["return"])

    def summary(payoffs: Any) -> JsonDict:
        if opposed:
            return standings(payoffs, episodes, related, bool(held_out))
        return team_scores(payoffs, rows, related, bool(held_out), loader)

    return {
        "entries": [str(entry) for entry in rows],
        "partners": [str(entry) for entry in held_out],
        "episodes": episodes,
        "related": related.tolist(),
        **summary(jax.tree.map(lambda *each: np.mean(each, axis=0), *played)),
        "grid": [
            {"settings": point, "env": plan.experiment.env.model_dump(mode="json")} | summary(found)
            for point, (plan, _), found in zip(points, games, played, strict=True)
        ],
    }


def _entries(runs: Runs, loader: PolicyLoader) -> list[PolicyReference]:
    """Return a reference to each seed of each run, other than those that failed."""
    folders = [runs] if isinstance(runs, Run | str | PathLike) else runs
    entries = []
    for run in map(loader.open, folders):
        entries += [PolicyReference(run=str(run.path), seed=seed) for seed in run.live_seeds()]
    return entries


def _game(
    runs: list[StoredRun], overrides: Sequence[str], point: JsonDict, env: EnvArgument
) -> tuple[RunPlan, Task]:
    """The first run's settings as changed for the test, and their task, which all runs must fit."""
    settings, given = split_env(env)

    def changed(run: StoredRun, options: JsonDict) -> Experiment:
        """The user's changes come last, so they also prevail over the environment's `options`."""
        chosen = run.runnable(overrides, **settings | point)
        usual = load_experiment(chosen, env={"options": options}, eval={"greedy": False})
        return load_experiment(usual, overrides, **settings | point)

    options: JsonDict = {}
    experiment = changed(runs[0], options)
    allowed = "env.*", "eval.greedy", "seed", *["groups"] * runs[0].plan.opposed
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
    if task.spec.opposed:
        plan = make_plan(with_values(experiment, {"env.sides": True}), task)
        seatings = [seats for group in plan.groups.values() for seats in group.assignments]
    else:  # A team's groups play no part here, and may not fit a game with other seats.
        plan = read_plan(experiment.model_copy(update={"groups": {}}))
        seatings = list(_FIRST_SEAT)
    for run in runs:
        with blamed_on_setting(str(run.path)):
            _check_seatings(run.blank_policy(task.spec), seatings)
    return plan, task


def _check_fit(runs: list[StoredRun], task: Task, name: str) -> None:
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
    if isinstance(policy, JointPolicy):
        parts = [(policy.parts[role.name], set(role.observed)) for role in policy.roles]
    for seats in seatings:
        policy.check_takes(seats)
        for part, own in parts:
            is_parted = own.intersection(seats) and own.difference(seats)
            if is_parted and not part.decentralised:
                raise InputError(
                    "its policy does not declare itself `decentralised`, so it cannot share a "
                    "team with another."
                )
