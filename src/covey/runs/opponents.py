"""Who else plays: random play, the user's function, or the policies of another run."""

from typing import TYPE_CHECKING, Any

from covey.config.experiment import Experiment
from covey.config.sides import algo_of
from covey.core.errors import InputError, blamed_on_setting
from covey.core.groups import GroupConfig, RunName, label
from covey.core.spec import EnvSpec
from covey.networks.policy import AbstractPolicy
from covey.networks.scripted import fixed_policy

if TYPE_CHECKING:
    from covey.runs.run import Run


def opponents(
    experiment: Experiment, spec: EnvSpec, trust: bool
) -> dict[str, list[AbstractPolicy]]:
    """By its label, each of `eval.against`: a policy for all seats, for each seed to meet.

    Seed n meets a run's seed n + 1. So in its own run it meets one that it never trained with.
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
                found[label(player)] = _policies(run, name, spec, experiment.seeds, first=1)
    return found


def settle_frozen(experiment: Experiment, trust: bool) -> Experiment:
    """With what its frozen groups are made of, so that it can go on without their folders."""
    groups = dict(experiment.groups)
    for name, group in groups.items():
        if run := RunName.of(group.play):
            with blamed_on_setting(f"groups.{name}.play"):
                source = _open(run, trust)
                theirs = source.runnable()
                side = _side_in(theirs, name, group)
                algo = algo_of(theirs, side) if side else theirs.algo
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
                policies = _policies(source, run, spec, experiment.seeds, first=0)
            found[name] = [policy.parts[side] if side else policy for policy in policies]
    return found


def _open(name: RunName, trust: bool) -> "Run":
    from covey.runs.run import Run  # Which evaluates against these.

    return Run(name.path, trust=trust)


def _policies(run: "Run", name: RunName, spec: EnvSpec, count: int, *, first: int) -> list[Any]:
    seeds = run.live_seeds() if name.seed is None else [name.seed]
    kind = name.policy or "final"
    return [run.read_policy(seeds[(first + n) % len(seeds)], kind, spec) for n in range(count)]


def _side_in(source: Experiment, name: str, group: GroupConfig) -> str | None:
    """The source's group of this name, or with these seats. None if one policy plays them all."""
    if len(source.groups) < 2:
        return None
    trained = {k: x for k, x in source.groups.items() if x.learns or RunName.of(x.play)}
    same = (k for k, x in trained.items() if group.seats and {*group.seats} <= {*x.seats})
    if not (side := name if name in trained else next(same, None)):
        raise InputError(f"that run trained no group '{name}', only {', '.join(trained)}.")
    return side
