"""Resolving the settings under `groups`: the seats of each group, and its algorithm.

A seat is an agent's index in the game, and a group is a set of seats that share one policy.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

from covey.config.experiment import Experiment
from covey.config.loading import nest, validate
from covey.config.old_defaults import MARK, old_defaults
from covey.config.registry import find_config
from covey.core.errors import InputError, suggest
from covey.core.groups import GroupConfig, Groups, Seats
from covey.core.settings import JsonDict, overlay, with_values
from covey.core.spec import Continuous, EnvSpec
from covey.envs.description import seats_by_name
from covey.envs.task import Task
from covey.learning.config import LearnerConfig

PLAYERS = "players"
"""The name of the one group of a game that declares none."""
_SHARED_SETTINGS = ("num_envs", "rollout_steps")
"""All groups learn from the same rollout, so they cannot differ in these settings."""


def resolve_groups(experiment: Experiment, task: Task) -> Experiment:
    """Return the experiment with every seat in a group, and the algorithm's defaults filled in.

    A run has groups only if its settings name some, or if its agents are opposed.
    """
    spec = task.spec
    requested = experiment.groups
    if not requested and not (spec.opposed and experiment.env.sides):
        return with_values(experiment, {"algo": experiment.algo.with_defaults(spec)})
    has_sources = bool(experiment.algo.sources())
    if has_sources and not requested:  # With a pool, one network takes any seat.
        requested = {PLAYERS: GroupConfig(seats=tuple(range(spec.agents)))}

    groups: Groups = {}
    for name, seats in _assign_seats(requested, task).items():
        group = requested.get(name, GroupConfig())
        team_reward = _team_reward(name, group, seats, spec)
        groups[name] = group.model_copy(update={"seats": seats, "team_reward": team_reward})
    if not any(group.learns for group in groups.values()):
        raise InputError(
            "groups: none of them learns, so there is nothing to train. To score a stored run "
            "against an opponent, use covey eval --against."
        )

    changes: JsonDict = {"env.team_reward": "opposed"} if spec.opposed else {}
    changes["algo"] = experiment.algo.with_defaults(spec)
    if len(groups) == 1:  # The only group's settings become the run's.
        ((name, group),) = groups.items()
        algo = group_algorithm(experiment, name) if group.algo else experiment.algo
        self_play = spec.opposed and not has_sources and not isinstance(spec.actions, Continuous)
        changes["algo"] = algo.with_defaults(spec, self_play=self_play)
        groups[name] = group.model_copy(update={"algo": {}})
    resolved = with_values(experiment, changes | {"groups": groups})
    groups = {name: _with_gamma(resolved, name, spec) for name in groups}
    return with_values(resolved, {"groups": groups})


def _with_gamma(experiment: Experiment, name: str, spec: EnvSpec) -> GroupConfig:
    """Return a group with its discount filled in, if it does not inherit one from `algo`."""
    group = experiment.groups[name]
    if not group.learns:
        return group
    algo = group_algorithm(experiment, name)
    if algo.gamma is not None:
        return group
    return group.model_copy(update={"algo": group.algo | {"gamma": algo.default_gamma(spec)}})


def _team_reward(name: str, group: GroupConfig, seats: Seats, spec: EnvSpec) -> str:
    """Return how a group's agents share rewards: "opposed" if they play against each other."""
    if not spec.opposed:
        return group.team_reward
    has_all_seats = len(seats) == spec.agents
    if group.team_reward == "declared":
        is_team = bool(spec.groups or group.seats) or len(seats) == 1
        return "sum" if is_team and not has_all_seats else "opposed"
    if has_all_seats and group.team_reward != "opposed":
        raise InputError(
            f"groups.{name}.team_reward: this group has all the seats, so its reward is the "
            "environment's. Set env.team_reward instead."
        )
    return group.team_reward


def group_algorithm(experiment: Experiment, name: str) -> LearnerConfig:
    """Return a group's algorithm: the settings under `algo`, with the group's changes to them."""
    base = experiment.algo
    group = experiment.groups[name]
    if not group.learns:
        return _validated(name, group.algo)
    for key in _SHARED_SETTINGS:
        if key in group.algo and group.algo[key] != getattr(base, key):
            raise InputError(
                f"groups.{name}.algo.{key}: all groups share this setting, because they learn from "
                f"one rollout. Set algo.{key} instead."
            )
    with blamed_on_group(name):
        config_class = find_config(str(group.algo.get("name", base.name)))
    if config_class is type(base):
        inherited = base.model_dump()
    else:  # Another algorithm starts from its own defaults.
        inherited = base.model_dump(include=set(_SHARED_SETTINGS))
        if MARK in group.algo:
            inherited |= nest(old_defaults(config_class))
    changes = {key: value for key, value in group.algo.items() if key != MARK}
    return _validated(name, overlay(inherited, changes))


def _validated(name: str, algo: dict) -> LearnerConfig:
    with blamed_on_group(name):
        # Two seeds satisfy any algorithm. A group that needs several is refused later.
        return validate({"algo": algo, "seeds": 2}).algo


@contextmanager
def blamed_on_group(name: str) -> Iterator[None]:
    """Turn an error about `algo.X` into an error about `groups.NAME.algo.X`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"groups.{name}.{error}") from error


def _assign_seats(requested: Groups, task: Task) -> dict[str, Seats]:
    """Return each group's seats. A seat in none of the user's groups keeps its declared group."""
    declared = task.spec.groups or {PLAYERS: tuple(range(task.spec.agents))}
    seat_numbers = seats_by_name(task)
    assigned: dict[str, Seats] = {}
    for name, group in requested.items():
        if group.seats:
            assigned[name] = _look_up_seats(name, group.seats, seat_numbers)
        elif name in declared:
            continue
        elif name.lower() in seat_numbers:  # The group is named after its one agent.
            assigned[name] = (seat_numbers[name.lower()],)
        else:
            raise InputError(
                f"groups.{name}: the environment has no group or agent of this name. "
                f"{suggest(name, declared)} To make a new group, give groups.{name}.seats."
            )

    taken = [seat for seats in assigned.values() for seat in seats]
    if len(taken) > len(set(taken)):
        raise InputError(
            f"groups: seat {max(taken, key=taken.count)} is in two groups. Remove it from one."
        )

    for name, seats in declared.items():
        remaining = tuple(seat for seat in seats if seat not in taken)
        if remaining and name in assigned:
            raise InputError(
                f"groups.{name}: seats {list(remaining)} are in no group. Add them to this group, "
                "or to another."
            )
        if remaining:
            assigned[name] = remaining
        elif name in requested and name not in assigned:
            raise InputError(
                f"groups.{name}: other groups have taken all its seats. Remove this group."
            )
    return {name: assigned[name] for name in sorted(assigned, key=lambda name: assigned[name])}


def _look_up_seats(
    group: str, agents: Iterable[int | str], seat_numbers: Mapping[str, int]
) -> Seats:
    """Return the sorted seats of agents that are given by name or by number."""
    names = [str(agent).lower() for agent in agents]
    for name in names:
        if name not in seat_numbers:
            raise InputError(
                f"groups.{group}.seats: there is no seat '{name}'. {suggest(name, seat_numbers)}"
            )
    return tuple(sorted({seat_numbers[name] for name in names}))
