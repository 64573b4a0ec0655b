"""From the run folders that a pool names to its members' settings and weights."""

import math
import warnings
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from covey.core.errors import InputError, suggest
from covey.learners.partners import Member
from covey.learners.pool import PoolLearner, acting_part
from covey.learners.ppo import PPOConfig
from covey.training.arrays import Arrays, by_name
from covey.training.experiment import OBJECT_ID, Experiment, make_task
from covey.training.lineage import lineage
from covey.training.loading import differences
from covey.training.run import Run, open_for
from covey.training.trainer import Trainer

_SETTING = "algo.pool.members"


def settle_pool(experiment: Experiment, env: Any) -> Experiment:
    """The experiment with its pool spelled out, so that it can go on without the members' folders.

    There is then one member for each seed of each run, with its setting, and the pool's network.
    """
    algo = experiment.algo
    if not isinstance(algo, PPOConfig) or not algo.pool.members:
        return experiment
    seats = make_task(experiment.env.model_copy(update={"episodes_per_trial": 1}), env).seats
    if seats and experiment.env.episodes_per_trial > 1:
        raise InputError("env.episodes_per_trial: partners cannot bring their settings to a trial.")
    runs = [open_for(_SETTING, member.run) for member in algo.pool.members]
    networks = [(str(run.path), run.experiment.algo.network) for run in runs]
    networks += [("this run's latest self", algo.network)] * algo.pool.latest_self
    first, shared = networks[0]
    for name, network in networks:
        for setting, wanted, value in differences(shared, network):
            raise InputError(
                f"{_SETTING}: partners must share one architecture, but algo.network."
                f"{setting} is {wanted} in {first} and {value} in {name}."
            )
    members = [
        each
        for member, run in zip(algo.pool.members, runs, strict=True)
        for each in _each_seed(member, run, _setting(member, run, experiment, seats))
    ]
    pool = algo.pool.model_copy(update={"members": tuple(members), "network": shared})
    return experiment.model_copy(update={"algo": algo.model_copy(update={"pool": pool})})


def pool_arrays(trainer: Trainer) -> Arrays:
    """The weights of a settled pool, under their names in the state. Every seed gets them all."""
    if not isinstance(learner := trainer.learner, PoolLearner):
        return {}
    members, weights = learner.config.members, []
    runs = {path: open_for(_SETTING, path) for path in {member.run for member in members}}
    for member in members:
        run = runs[member.run]
        try:
            played = run.read_policy(member.seed or 0, str(member.policy), trainer.task.spec)
        except InputError as error:
            raise InputError(f"{_SETTING}: {member.name} cannot play. {error}") from error
        weights.append(by_name({"learner": {"pool": {"members": acting_part(played.network)}}}))
    stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *weights)
    seeds = trainer.experiment.seeds
    return {name: np.broadcast_to(x, (seeds, 1, *x.shape)) for name, x in stacked.items()}


def _each_seed(member: Member, run: Run, setting: dict[str, float | None]) -> Iterator[Member]:
    greedy = not isinstance(run.experiment.algo, PPOConfig) or member.greedy
    for seed in range(run.experiment.seeds) if member.seed is None else [member.seed]:
        known = {"seed": seed, "setting": setting, "greedy": greedy, "lineage": lineage(run, seed)}
        yield member.model_copy(update=known)


def _setting(
    member: Member, run: Run, experiment: Experiment, seats: dict[str, tuple[float, ...]]
) -> dict[str, float | None]:
    """What the member was given; and for the rest, what it had when it trained on this task."""
    for name in member.setting.keys() - seats.keys():
        raise InputError(
            f"{_SETTING}: {experiment.env.id} has no per-seat setting '{name}'. "
            + suggest(name, seats)
        )
    # Only the environment knows which values it allows.
    if member.setting and experiment.env.id != OBJECT_ID:
        values = {name: "random" if x is None else x for name, x in member.setting.items()}
        options = experiment.env.options | values
        make_task(experiment.env.model_copy(update={"options": options}))
    setting, trained = dict(member.setting), run.experiment
    if not (missing := seats.keys() - setting.keys()):
        return setting
    if trained.env.id == OBJECT_ID or trained.env.id.lower() != experiment.env.id.lower():
        warnings.warn(
            f"{run.path} did not train on an environment of the same id, so its seat takes this "
            f"one's {', '.join(sorted(missing))}. To choose, give the member a `setting`.",
            stacklevel=1,
        )
    else:
        seat = trained.algo.pool.seat if isinstance(trained.algo, PPOConfig) else None
        for name, by_seat in make_task(trained.env).seats.items():
            own = {None if math.isnan(x) else x for i, x in enumerate(by_seat) if seat in (None, i)}
            if len(own) > 1 and name not in setting:
                raise InputError(
                    f"{_SETTING}: {run.path} trained with a different {name} in each seat. "
                    f"Say which it brings, as in {{run: {run.path}, setting: {{{name}: 1}}}}."
                )
            setting.setdefault(name, own.pop())
    return setting
