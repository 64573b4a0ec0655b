"""From the settings under `groups` to who sits where, and to which algorithm learns there."""

from collections.abc import Iterator
from contextlib import contextmanager

from covey.config.experiment import Experiment
from covey.config.loading import validate
from covey.config.registry import find_config
from covey.core.errors import InputError, suggest
from covey.core.groups import GroupConfig, Groups, Places
from covey.core.settings import JsonDict, overlay, with_values
from covey.core.spec import Continuous
from covey.envs.description import seats_by_name
from covey.envs.task import Task
from covey.learning.config import LearnerConfig

PLAYERS = "players"
"""The one group of a game that declares none."""
_COMMON = ("num_envs", "rollout_steps")


def resolve_groups(experiment: Experiment, task: Task) -> Experiment:
    """The experiment with every seat in a group, if it names any or its agents are opposed."""
    spec, given = task.spec, experiment.groups
    if not given and not (spec.opposed and experiment.env.sides):
        return with_values(experiment, {"algo": experiment.algo.with_defaults()})
    if pooled := experiment.algo.sources():  # One network then takes any seat.
        given = given or {PLAYERS: GroupConfig(seats=tuple(range(spec.agents)))}
    groups: Groups = {}
    for name, seats in _seating(given, task).items():
        group = given.get(name, GroupConfig())
        rule = group.team_reward
        if rule == "declared" and spec.opposed:
            alone = len(seats) == spec.agents or not (spec.groups or group.seats or len(seats) == 1)
            rule = "opposed" if alone else "sum"
        if spec.opposed and len(seats) == spec.agents and rule != "opposed":
            raise InputError(f"groups.{name}.team_reward: it has all seats. Set env.team_reward.")
        groups[name] = group.model_copy(update={"seats": seats, "team_reward": rule})
    if not any(group.learns for group in groups.values()):
        raise InputError("groups: none of them learns. To score a run, use covey eval --against.")
    changes: JsonDict = {"env.team_reward": "opposed"} if spec.opposed else {}
    changes["algo"] = experiment.algo.with_defaults()
    if len(groups) == 1:
        ((name, group),) = groups.items()
        algo = group_algorithm(experiment, name) if group.algo else experiment.algo
        itself = spec.opposed and not (pooled or isinstance(spec.actions, Continuous))
        changes["algo"] = algo.with_defaults(self_play=itself)
        groups[name] = group.model_copy(update={"algo": {}})
    return with_values(experiment, changes | {"groups": groups})


def group_algorithm(experiment: Experiment, name: str) -> LearnerConfig:
    """A group's algorithm. All groups share one rollout, and so its size."""
    base, group = experiment.algo, experiment.groups[name]
    if not group.learns:
        return _validated(name, group.algo)
    for key in _COMMON:
        if group.algo.get(key, getattr(base, key)) != getattr(base, key):
            raise InputError(f"groups.{name}.algo.{key}: all groups share this. Set algo.{key}.")
    kind = str(group.algo.get("name", base.name))
    with blamed_on_group(name):
        same = find_config(kind) is type(base)
    return _validated(
        name, overlay(base.model_dump(include=None if same else {*_COMMON}), group.algo)
    )


def _validated(name: str, algo: dict) -> LearnerConfig:
    with blamed_on_group(name):
        return validate({"algo": algo, "seeds": 2}).algo


@contextmanager
def blamed_on_group(name: str) -> Iterator[None]:
    """A refusal of `algo.X` becomes one of `groups.NAME.algo.X`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"groups.{name}.{error}") from error


def _seating(given: Groups, task: Task) -> dict[str, Places]:
    """The user's groups; and for the seats that are left, the environment's."""
    count, declared = task.spec.agents, task.spec.groups
    declared = declared or {PLAYERS: tuple(range(count))}
    agents = seats_by_name(task)
    chosen: dict[str, Places] = {}
    for name, group in given.items():
        if not group.seats and name in declared:
            continue
        if not group.seats and name.lower() not in agents:
            raise InputError(
                f"groups.{name}: the environment has no such side or agent. "
                f"{suggest(name, declared)} For a group of your own, give groups.{name}.seats."
            )
        for agent in (wanted := [str(agent).lower() for agent in group.seats or (name,)]):
            if agent not in agents:
                raise InputError(
                    f"groups.{name}.seats: no seat is '{agent}'. {suggest(agent, agents)}"
                )
        chosen[name] = tuple(sorted({agents[agent] for agent in wanted}))
    taken = [seat for seats in chosen.values() for seat in seats]
    if len(taken) > len({*taken}):
        raise InputError(f"groups: seat {max(taken, key=taken.count)} is in two groups.")
    for name, seats in declared.items():
        left = tuple(seat for seat in seats if seat not in taken)
        if bool(left) == (name in chosen) and (left or name in given):
            problem = f"seats {[*left]} are in no group" if left else "others have all its seats"
            raise InputError(f"groups.{name}: {problem}.")
        chosen |= {name: left} if left else {}
    return dict(sorted(chosen.items(), key=lambda pair: pair[1]))
