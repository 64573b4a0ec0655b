"""What a new run takes from earlier ones: its first weights, and its sources' policies."""

import jax
import numpy as np

from covey.core.errors import InputError, blamed_on_setting
from covey.learning.config import LearnerConfig
from covey.maths.arrays import Arrays, MismatchError, by_name, fill
from covey.maths.batching import take
from covey.runs.folder import RunFolder
from covey.runs.migrations.format_1 import widen_statistics
from covey.runs.references import PolicyLoader
from covey.runs.sources import read_frozen_groups, read_sources
from covey.runs.stored_run import StoredRun, stored_name
from covey.training.programs import Programs


def inherited(programs: Programs, loader: PolicyLoader) -> Arrays:
    """Arrays [seed, 1, ...] that replace those of the same names in a new state."""
    trainer, experiment = programs.trainer, programs.trainer.experiment
    sources = read_sources(experiment.algo, trainer.task.spec, loader)
    arrays: Arrays = {}
    for place, part in trainer.learner.inherit(sources).items() if sources else ():
        given = by_name({f"learner/{place}": part})
        try:
            _check_fit(programs, (f"learner/{place}/",), given)
        except MismatchError as error:
            raise InputError(
                f"algo.{next(iter(sources))}: those policies do not fit: {error}."
            ) from error
        arrays |= {k: np.broadcast_to(x, (experiment.seeds, 1, *x.shape)) for k, x in given.items()}
    for name, policies in read_frozen_groups(trainer.plan, trainer.task.spec, loader).items():
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *policies)
        arrays |= by_name({f"learner/{name}": stacked})
    if experiment.init_from is not None:
        with blamed_on_setting("init_from"):
            arrays |= _weights(programs, StoredRun(experiment.init_from))
    return arrays


def _check_fit(programs: Programs, prefixes: tuple[str, ...], given: Arrays) -> None:
    """`given` must be all of one shard's arrays under `prefixes`."""
    like = {
        name: jax.ShapeDtypeStruct(x.shape[2:], x.dtype)
        for name, x in by_name(programs.shapes).items()
        if f"{name}/".startswith(prefixes)
    }
    fill(like, given)


def _weights(programs: Programs, source: StoredRun) -> Arrays:
    """The source's seeds are dealt out to the new run's in turn."""
    experiment, learner = programs.trainer.experiment, programs.trainer.learner
    if not learner.weights:
        raise InputError(f"{experiment.algo.name} must say where its `weights` are.")
    live = source.live_seeds()
    seeds = [live[seed % len(live)] for seed in range(experiment.seeds)]
    folder, everything = RunFolder(source.path), experiment.init_weights == "all"
    plan = programs.trainer.plan
    # These are the places of each learner's policy: in a policy's file, and in the state.
    places = {}
    for group in plan.learners:
        in_file = f"parts/{group}/" if group else ""
        in_state = f"{group}/" if group else ""
        places[in_file] = f"learner/{next(x for x in learner.weights if x.startswith(in_state))}/"
    prefixes = tuple((f"learner/{x}/" for x in learner.weights) if everything else places.values())
    if everything:
        if (stored := folder.checkpoints.load_newest(tuple(x[:-1] for x in prefixes))) is None:
            raise InputError(
                f"{source.path} has no checkpoint. For its policy, set init_weights=final."
            )
        given = {
            name: x[seeds, :1] for name, x in stored.items() if f"{name}/".startswith(prefixes)
        }
    else:
        policies = [folder.read_policy(seed, experiment.init_weights) for seed in seeds]
        given = {
            place + stored_name(name[len(stored) :]): np.stack([x[name][None] for x in policies])
            for stored, place in places.items()
            for name in policies[0]
            if name.startswith(stored)
        }
    given = widen_statistics(given, by_name(programs.shapes))
    try:
        _check_fit(programs, prefixes, take(given, (0, 0)))
    except MismatchError as error:
        raise InputError(
            f"the weights of {source.path} do not fit this run: {error}. Match its "
            "algo.network and environment"
            + (", or take only the agents' weights with init_weights=final." if everything else ".")
        ) from error
    for group, algo in plan.learners.items():
        _check_same_arithmetic(source, source.algo(group), algo)
    return given


def _check_same_arithmetic(source: StoredRun, trained: LearnerConfig, algo: LearnerConfig) -> None:
    for name, old in trained.meaning().items():
        if old != (new := algo.meaning().get(name, old)):
            raise InputError(
                f"the weights of {source.path} were trained with algo.{name}={old}, not {new}. "
                "Match it."
            )
