"""Who else plays: random play, the user's function, or the policies of another run."""

from typing import TYPE_CHECKING, Any

import numpy as np

from covey.config.experiment import Experiment
from covey.core.errors import InputError, blamed_on_setting
from covey.core.groups import GroupConfig, RunName, label
from covey.core.spec import EnvSpec
from covey.policies.joint import check_opponent
from covey.policies.policy import AbstractPolicy
from covey.policies.scripted import fixed_policy
from covey.runs.folder import RunFolder

if TYPE_CHECKING:
    from covey.runs.run import Run


def opponents(
    experiment: Experiment, spec: EnvSpec, trust: bool, scored: "Run | None" = None
) -> dict[str, list[AbstractPolicy]]:
    """Return each of `eval.against` by its label: a policy for all seats, for each seed to meet.

    Seed n meets a run's seed n + 1. `scored` is the stored run that is being evaluated, if any.
    Against itself, each of its seeds meets the next one that has not failed.
    """
    players = experiment.eval.against if experiment.opposed else ()
    if len({*map(label, players)}) < len(players):
        raise InputError(
            "eval.against: two of these end in one name, which the log cannot tell apart."
        )
    found = {}
    for player in players:
        if (name := RunName.of(player)) is None:
            found[label(player)] = [fixed_policy(player, spec, "eval.against")] * experiment.seeds
        else:
            with blamed_on_setting(f"{player} cannot be played against"):
                run = _open(name, trust)
                if scored and name.seed is None and _is_same_run(run, scored):
                    seeds = _held_out_seeds(run, name)
                else:
                    seeds = _seeds_in_turn(run, name, experiment.seeds, first=1)
                found[label(player)] = _policies(run, name, spec, seeds)
            with blamed_on_setting(f"eval.against: {player}, a run of {_algorithms(run)}"):
                check_opponent(found[label(player)][0], experiment.groups)
    return found


def settle_frozen(experiment: Experiment, trust: bool) -> Experiment:
    """With what its frozen groups are made of, so that it can go on without their folders."""
    groups = dict(experiment.groups)
    for name, group in groups.items():
        if run := RunName.of(group.play):
            with blamed_on_setting(f"groups.{name}.play"):
                source = _open(run, trust)
                source.blank_policy(source.spec)  # This run will import the code that it names.
                theirs = source.experiment
                side = _side_in(theirs, name, group)
                algo = source.algo(side or "")
            known = {"algo": algo.model_dump(mode="json")}
            seats = theirs.groups[side].reads(source.spec) if side else ()
            groups[name] = group.model_copy(update=known | {"trained_seats": seats})
    return experiment.model_copy(update={"groups": groups})


def frozen_policies(
    experiment: Experiment, spec: EnvSpec, trust: bool
) -> dict[str, list[AbstractPolicy]]:
    """Each frozen group's policy, for each seed. A run's seeds are dealt out in turn."""
    found = {}
    for name, group in experiment.groups.items():
        if run := RunName.of(group.play):
            with blamed_on_setting(f"groups.{name}.play"):
                source = _open(run, trust)
                side = _side_in(source.experiment, name, group)
                seeds = _seeds_in_turn(source, run, experiment.seeds, first=0)
                policies = _policies(source, run, spec, seeds)
            found[name] = [policy.parts[side] if side else policy for policy in policies]
    return found


def _open(name: RunName, trust: bool) -> "Run":
    from covey.runs.run import Run  # Which evaluates against these.

    return Run(name.path, trust=trust)


def _algorithms(run: "Run") -> str:
    learners = [name for name, group in run.experiment.groups.items() if group.learns] or [""]
    return " and ".join(sorted({run.algo(name).name for name in learners}))


def _policies(run: "Run", name: RunName, spec: EnvSpec, seeds: list[int]) -> list[Any]:
    return [run.read_policy(seed, name.policy or "final", spec) for seed in seeds]


def _seeds_in_turn(run: "Run", name: RunName, count: int, *, first: int) -> list[int]:
    seeds = run.live_seeds() if name.seed is None else [name.seed]
    return [seeds[(first + n) % len(seeds)] for n in range(count)]


def _held_out_seeds(run: "Run", name: RunName) -> list[int]:
    live = run.live_seeds()
    if len(live) < 2 and name.policy is None:
        raise InputError(
            "it is the run that is being scored, and it has no second seed to hold out. Name "
            f"another run, train with seeds=2, or write {name.path}:{live[0]} for self-play."
        )
    seeds = range(run.experiment.seeds)
    return [next((other for other in live if other > seed), live[0]) for seed in seeds]


def _is_same_run(run: "Run", other: "Run") -> bool:
    """Whether the two are one folder, or copies of one."""
    if run.policy_ids != other.policy_ids:
        return False
    first, second = (RunFolder(each.path).read_policy(0, "final") for each in (run, other))
    return all(np.array_equal(array, second.get(name, ())) for name, array in first.items())


def _side_in(source: Experiment, name: str, group: GroupConfig) -> str | None:
    """The source's group of this name, or with these seats. None if one policy plays them all."""
    if len(source.groups) < 2:
        return None
    trained = {k: x for k, x in source.groups.items() if x.learns or RunName.of(x.play)}
    same = (k for k, x in trained.items() if group.seats and {*group.seats} <= {*x.seats})
    if not (side := name if name in trained else next(same, None)):
        raise InputError(f"that run trained no group '{name}', only {', '.join(trained)}.")
    return side
