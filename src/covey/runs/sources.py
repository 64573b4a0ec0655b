"""The stored policies that a run trains with: its frozen groups, and its pool's members."""

import math
import warnings
from typing import Any

from covey.config.experiment import Experiment
from covey.config.loading import load_experiment
from covey.core.errors import InputError, blamed_on_setting, suggest
from covey.core.groups import GroupConfig
from covey.core.policy_reference import (
    stored_policy,
)
from covey.core.settings import JsonDict, with_values
from covey.core.spec import EnvSpec
from covey.envs.config import OBJECT_ID
from covey.envs.wrappers import Wrapper
from covey.learning.config import LearnerConfig, PolicySource
from covey.planning.plan import RunPlan
from covey.planning.task import make_task
from covey.policies.policy import AbstractPolicy
from covey.runs.folder import RunFolder
from covey.runs.references import PolicyLoader
from covey.runs.stored_run import StoredRun


def resolve_sources(experiment: Experiment, env: Any, trust: bool) -> Experiment:
    """The experiment with its sources spelled out, so that it can go on without their folders.

    There is then one source for each seed of each run, with the settings of its seat.
    """
    loader = PolicyLoader(trust)
    experiment = _resolve_frozen_groups(_as_its_weights_mean(experiment), loader)
    if not (wanted := experiment.algo.sources()):
        return experiment
    seats = Wrapper(make_task(experiment.env, env).env).seats
    if seats and experiment.env.episodes_per_trial > 1:
        raise InputError("env.episodes_per_trial: partners cannot bring their settings to a trial.")
    networks, settled = {}, {name: [] for name in wanted}  # type: ignore[var-annotated]
    for name, source in [(name, x) for name, sources in wanted.items() for x in sources]:
        with blamed_on_setting(f"algo.{name}"):
            run = loader.open(source.run)
            networks[str(run.path)] = run.experiment.algo.network
            setting = _setting(source, run, experiment, seats)
            greedy = not run.blank_policy(run.spec).stochastic or source.greedy
            log = run.metrics() if source.policy == "stages" else []
            for seed in loader.seeds(source):
                run.check_seed(seed)
                known = {"seed": seed, "setting": setting, "greedy": greedy}
                member = source.model_dump() | known | {"lineage": run.policy_ids[seed]}
                kinds = _stages(run, log, seed) if source.policy == "stages" else [source.policy]
                settled[name] += [member | {"policy": kind} for kind in kinds]
    algo = load_experiment(experiment, algo=settled).algo.settled(networks)
    return experiment.model_copy(update={"algo": algo})


def _stages(run: StoredRun, log: list[JsonDict], seed: int) -> list[int | str]:
    """For fictitious co-play (Strouse et al. 2021): a seed's first policy, the one whose score is
    nearest halfway from that to its last, and its last."""
    kept, metric = RunFolder(run.path).snapshots(), f"eval/{run.plan.objective}"
    lines = (x for x in log if x["seed"] == seed and x["step"] in kept)
    scores = {x["step"]: x[metric] for x in lines if x.get(metric) is not None}
    if len(scores) < 3:
        raise InputError(
            f"stages need three snapshots, and seed {seed} of {run.path} has {len(scores)}. "
            "Train with log.snapshots=true, and eval.points at 3 or more."
        )
    first, *between, last = sorted(scores)
    halfway = (scores[first] + scores[last]) / 2
    return [first, min(between, key=lambda step: abs(scores[step] - halfway)), "final"]


def _as_its_weights_mean(experiment: Experiment) -> Experiment:
    """A run that starts from another's weights reads and acts as that one did."""
    if experiment.init_from is None:
        return experiment
    with blamed_on_setting("init_from"):
        source = StoredRun(experiment.init_from).experiment
    kept: dict[str, Any] = {"algo.network.scale_actions": source.algo.network.scale_actions}
    if source.env.id == experiment.env.id:
        kept["env.parts"] = source.env.parts | experiment.env.parts
        kept["env.sides"] = source.env.sides and experiment.env.sides
    return with_values(experiment, kept)


def read_sources(
    config: LearnerConfig, spec: EnvSpec, loader: PolicyLoader
) -> dict[str, list[AbstractPolicy]]:
    """The policies of settled sources, to act in this environment."""

    def read(name: str, source: PolicySource) -> AbstractPolicy:
        with blamed_on_setting(f"algo.{name}: {source.name} cannot play"):
            return loader.read(source.with_seed(source.seed or 0), spec)

    return {name: [read(name, x) for x in sources] for name, sources in config.sources().items()}


def read_frozen_groups(
    plan: RunPlan, spec: EnvSpec, loader: PolicyLoader
) -> dict[str, list[AbstractPolicy]]:
    """Return each frozen group's policy for each seed, taking the source's seeds in turn."""
    frozen = {}
    for name, reference in plan.frozen.items():
        with blamed_on_setting(f"groups.{name}.play"):
            part = _matching_group(loader.open(reference.run).plan, name, plan.groups[name])
            policies: list[Any] = loader.read_in_turn(reference, spec, plan.experiment.seeds)
        frozen[name] = [policy.parts[part] if part else policy for policy in policies]
    return frozen


def _resolve_frozen_groups(experiment: Experiment, loader: PolicyLoader) -> Experiment:
    """Record each frozen group's algorithm and seats, so that a resume needs no other folder."""
    groups = dict(experiment.groups)
    for name, group in experiment.groups.items():
        reference = stored_policy(group.play)
        if reference is None:
            continue
        with blamed_on_setting(f"groups.{name}.play"):
            source = loader.open(reference.run)
            source.check_algorithms_trusted()  # The new run will import the code that they name.
            part = _matching_group(source.plan, name, group)
        algo = source.algo(part).model_dump(mode="json")
        seats = source.plan.groups[part].reads(source.spec) if part else ()
        groups[name] = group.model_copy(update={"algo": algo, "trained_seats": seats})
    return experiment.model_copy(update={"groups": groups})


def _matching_group(source: RunPlan, name: str, group: GroupConfig) -> str:
    """Return the source's group of this name or with these seats, or "" if it has one policy."""
    if not source.is_joint:
        return ""
    trained = [x for x in source.groups if x in source.learners or x in source.frozen]
    if name in trained:
        return name
    for other in trained:
        if group.seats and set(group.seats) <= set(source.groups[other].seats):
            return other
    raise InputError(f"that run trained no group '{name}', only {', '.join(trained)}.")


def _setting(
    member: PolicySource,
    run: StoredRun,
    experiment: Experiment,
    seats: dict[str, tuple[float, ...]],
) -> dict[str, float | None]:
    """What the member was given; and for the rest, what it had when it trained on this task."""
    for name in member.setting.keys() - seats.keys():
        raise InputError(
            f"{experiment.env.id} has no per-seat setting '{name}'. {suggest(name, seats)}"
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
        seat = trained.algo.own_seat
        for name, by_seat in Wrapper(make_task(run.runnable().env).env).seats.items():
            own = {None if math.isnan(x) else x for i, x in enumerate(by_seat) if seat in (None, i)}
            if len(own) > 1 and name not in setting:
                raise InputError(
                    f"{run.path} trained with a different {name} in each seat. "
                    f"Say which it brings, as in {{run: {run.path}, setting: {{{name}: 1}}}}."
                )
            setting.setdefault(name, own.pop())
    return setting
