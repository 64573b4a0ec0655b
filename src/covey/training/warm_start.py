"""What a new run takes from earlier runs: initial weights, frozen groups and a pool's members."""

import jax
import numpy as np

from covey.core.errors import InputError, blamed_on_setting
from covey.learning.config import LearnerConfig
from covey.maths.arrays import Arrays, MismatchError, by_name, fill
from covey.maths.batching import take
from covey.runs.folder import RunFolder
from covey.runs.migrations import upgrade_weights
from covey.runs.references import PolicyLoader
from covey.runs.sources import read_frozen_groups, read_sources
from covey.runs.stored_run import StoredRun, stored_name
from covey.training.programs import Programs
from covey.training.trainer import Trainer


def inherited_arrays(programs: Programs, loader: PolicyLoader) -> Arrays:
    """Return the arrays [seed, 1, ...] that replace those of the same names in a new state."""
    trainer = programs.trainer
    arrays = _source_arrays(programs, loader)
    frozen = read_frozen_groups(trainer.plan, trainer.task.spec, loader, programs.mesh.first_seed)
    for group, policies in frozen.items():
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *policies)
        arrays |= by_name({f"learner/{group}": stacked})
    if trainer.experiment.init_from is not None:
        with blamed_on_setting("init_from"):
            arrays |= _initial_weights(programs, StoredRun(trainer.experiment.init_from))
    return arrays


def _source_arrays(programs: Programs, loader: PolicyLoader) -> Arrays:
    """Return the policies that the algorithm's settings name, such as a pool's, for every seed."""
    trainer = programs.trainer
    sources = read_sources(trainer.experiment.algo, trainer.task.spec, loader)
    if not sources:
        return {}
    arrays: Arrays = {}
    for path, part in trainer.learner.inherit(sources).items():
        weights = by_name({f"learner/{path}": part})
        try:
            _check_fit(programs, (f"learner/{path}/",), weights)
        except MismatchError as error:
            setting = next(iter(sources))
            raise InputError(
                f"algo.{setting}: those policies do not fit this run: {error}."
            ) from error
        for name, array in weights.items():
            arrays[name] = np.broadcast_to(array, (trainer.experiment.seeds, 1, *array.shape))
    return arrays


def _check_fit(programs: Programs, prefixes: tuple[str, ...], arrays: Arrays) -> None:
    """Raise `MismatchError` unless these are exactly one shard's arrays under `prefixes`."""
    shapes = {
        name: jax.ShapeDtypeStruct(leaf.shape[2:], leaf.dtype)
        for name, leaf in by_name(programs.shapes).items()
        if f"{name}/".startswith(prefixes)
    }
    fill(shapes, arrays)


def _initial_weights(programs: Programs, source: StoredRun) -> Arrays:
    """Return the weights for `init_from`. The new run's seeds take the source's seeds in turn."""
    trainer = programs.trainer
    experiment = trainer.experiment
    if not trainer.learner.weights:
        raise InputError(
            f"{experiment.algo.name} must say where its `weights` are, by setting that attribute "
            "to their paths in its state."
        )
    live = source.live_seeds()
    seeds = [live[seed % len(live)] for seed in programs.mesh.seed_numbers]

    advice = "Use the same algo.network and environment as that run"
    if experiment.init_weights == "all":
        prefixes = tuple(f"learner/{path}/" for path in trainer.learner.weights)
        weights = _from_checkpoint(source, seeds, prefixes)
        advice += ", or take only the agents' weights with init_weights=final"
    else:
        locations = _policy_locations(trainer)
        prefixes = tuple(locations.values())
        weights = _from_policy_files(source, seeds, experiment.init_weights, locations)

    weights = upgrade_weights(weights, by_name(programs.shapes))
    try:
        _check_fit(programs, prefixes, take(weights, (0, 0)))
    except MismatchError as error:
        raise InputError(
            f"the weights of {source.path} do not fit this run: {error}. {advice}."
        ) from error
    for group, algo in trainer.plan.algorithms.items():
        _check_same_meaning(source, source.algo(group), algo, experiment.init_weights == "all")
    return weights


def _policy_locations(trainer: Trainer) -> dict[str, str]:
    """Map the prefix of each learner's weights in a policy file to their prefix in the state."""
    locations = {}
    for group in trainer.plan.algorithms:
        in_file = f"parts/{group}/" if group else ""
        in_state = f"{group}/" if group else ""
        # The first of a learner's `weights` are those of its policy.
        path = next(path for path in trainer.learner.weights if path.startswith(in_state))
        locations[in_file] = f"learner/{path}/"
    return locations


def _from_checkpoint(source: StoredRun, seeds: list[int], prefixes: tuple[str, ...]) -> Arrays:
    paths = tuple(prefix.removesuffix("/") for prefix in prefixes)
    stored = RunFolder(source.path).checkpoints.load_newest(paths)
    if stored is None:
        raise InputError(
            f"{source.path} has no checkpoint. To start from its policy, set init_weights=final."
        )
    return {
        name: array[seeds, :1] for name, array in stored.items() if f"{name}/".startswith(prefixes)
    }


def _from_policy_files(
    source: StoredRun, seeds: list[int], kind: str, locations: dict[str, str]
) -> Arrays:
    folder = RunFolder(source.path)
    policies = [folder.read_policy(seed, kind) for seed in seeds]
    weights = {}
    for in_file, in_state in locations.items():
        for name in policies[0]:
            if name.startswith(in_file):
                stacked = np.stack([policy[name][None] for policy in policies])
                weights[in_state + stored_name(name.removeprefix(in_file))] = stacked
    return weights


def _check_same_meaning(
    source: StoredRun, trained: LearnerConfig, algo: LearnerConfig, with_mixer: bool
) -> None:
    """Raise an error if a setting would make weights of the same shapes compute something else."""
    for name, old in trained.meaning().items():
        if name.startswith("mixer.") and not with_mixer:
            continue
        new = algo.meaning().get(name, old)
        if new != old:
            raise InputError(
                f"the weights of {source.path} were trained with algo.{name}={old}, not {new}. "
                f"Set algo.{name}={old}."
            )
