"""From the run folders that an algorithm's settings name to their policies."""

import math
import warnings
from functools import cache, partial
from typing import Any

from covey.config.experiment import Experiment
from covey.config.loading import load_experiment
from covey.core.errors import InputError, blamed_on_setting, suggest
from covey.core.settings import JsonDict, with_values
from covey.core.spec import EnvSpec
from covey.envs.config import OBJECT_ID
from covey.envs.wrappers import Wrapper
from covey.learning.config import LearnerConfig, PolicySource
from covey.planning.task import make_task
from covey.policies.policy import AbstractPolicy
from covey.runs.folder import RunFolder
from covey.runs.opponents import settle_frozen
from covey.runs.run import Run


def settle_sources(experiment: Experiment, env: Any, trust: bool) -> Experiment:
    """The experiment with its sources spelled out, so that it can go on without their folders.

    There is then one source for each seed of each run, with the settings of its seat.
    """
    experiment = settle_frozen(_as_its_weights_mean(experiment), trust)
    if not (wanted := experiment.algo.sources()):
        return experiment
    seats = Wrapper(make_task(experiment.env, env).env).seats
    if seats and experiment.env.episodes_per_trial > 1:
        raise InputError("env.episodes_per_trial: partners cannot bring their settings to a trial.")
    networks, settled = {}, {name: [] for name in wanted}  # type: ignore[var-annotated]
    for name, source in [(name, x) for name, sources in wanted.items() for x in sources]:
        with blamed_on_setting(f"algo.{name}"):
            run = Run(source.run, trust=trust)
            networks[str(run.path)] = run.experiment.algo.network
            setting = _setting(source, run, experiment, seats)
            greedy = not run.blank_policy(run.spec).stochastic or source.greedy
            log = run.metrics() if source.policy == "stages" else []
            for seed in run.live_seeds() if source.seed is None else [source.seed]:
                run.check_seed(seed)
                known = {"seed": seed, "setting": setting, "greedy": greedy}
                member = source.model_dump() | known | {"lineage": run.policy_ids[seed]}
                kinds = _stages(run, log, seed) if source.policy == "stages" else [source.policy]
                settled[name] += [member | {"policy": kind} for kind in kinds]
    algo = load_experiment(experiment, algo=settled).algo.settled(networks)
    return experiment.model_copy(update={"algo": algo})


def _stages(run: Run, log: list[JsonDict], seed: int) -> list[int | str]:
    """For fictitious co-play (Strouse et al. 2021): a seed's first policy, the one whose score is
    nearest halfway from that to its last, and its last."""
    kept, metric = RunFolder(run.path).snapshots(), f"eval/{run.experiment.objective}"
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
        source = Run(experiment.init_from).experiment
    kept: dict[str, Any] = {"algo.network.scale_actions": source.algo.network.scale_actions}
    if source.env.id == experiment.env.id:
        kept["env.parts"] = source.env.parts | experiment.env.parts
        kept["env.sides"] = source.env.sides and experiment.env.sides
    return with_values(experiment, kept)


def read_sources(
    config: LearnerConfig, spec: EnvSpec, trust: bool
) -> dict[str, list[AbstractPolicy]]:
    """The policies of settled sources, to act in this environment."""

    def read(name: str, source: PolicySource) -> AbstractPolicy:
        with blamed_on_setting(f"algo.{name}: {source.name} cannot play"):
            return opened(source.run).read_policy(source.seed or 0, str(source.policy), spec)

    opened = cache(partial(Run, trust=trust))
    return {name: [read(name, x) for x in sources] for name, sources in config.sources().items()}


def _setting(
    member: PolicySource, run: Run, experiment: Experiment, seats: dict[str, tuple[float, ...]]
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
