"""What a new run takes from earlier ones: its first weights, and its pool of partners."""

import jax
import numpy as np

from covey.core.errors import InputError
from covey.networks.bodies import NetworkConfig
from covey.training.arrays import Arrays, MismatchError, by_name, fill
from covey.training.folder import RunFolder
from covey.training.loading import differences
from covey.training.pools import pool_arrays
from covey.training.programs import TrainingPrograms
from covey.training.run import Run, open_for
from covey.training.trainer import TrainState


def inherited(programs: TrainingPrograms) -> Arrays:
    """Arrays [seed, 1, ...] that replace those of the same names in a new state."""
    experiment = programs.trainer.experiment
    arrays = pool_arrays(programs.trainer)
    if experiment.init_from is not None:
        arrays |= _weights(programs, open_for("init_from", experiment.init_from))
    return arrays


def with_inherited(programs: TrainingPrograms, state: TrainState, arrays: Arrays) -> TrainState:
    leaves = by_name(state) | programs.layout.place(arrays)
    return jax.tree.unflatten(jax.tree.structure(state), leaves.values())


def _weights(programs: TrainingPrograms, source: Run) -> Arrays:
    """The source's seeds are dealt out to the new run's in turn."""
    experiment, learner = programs.trainer.experiment, programs.trainer.learner
    seeds = [seed % source.experiment.seeds for seed in range(experiment.seeds)]
    folder, everything = RunFolder(source.path), experiment.init_weights == "all"
    prefixes = tuple(f"learner/{x}/" for x in learner.weights[: None if everything else 1])
    if everything:
        if (stored := folder.checkpoints.load_newest(prefixes)) is None:
            raise InputError(
                f"init_from: {source.path} has no checkpoint. For its policy alone, set "
                "init_weights=final."
            )
        given = {name: x[seeds, :1] for name, x in stored.items()}
    else:
        policies = [folder.read_policy(seed, experiment.init_weights) for seed in seeds]
        given = {
            prefixes[0] + name: np.stack([policy[name] for policy in policies])[:, None]
            for name in policies[0]
        }
    like = {
        name: jax.ShapeDtypeStruct(x.shape[2:], x.dtype)
        for name, x in by_name(programs.shapes).items()
        if name.startswith(prefixes) and x.size
    }
    try:
        fill(like, {name: x[0, 0] for name, x in given.items() if x.size})
    except MismatchError as error:
        raise InputError(
            f"init_from: the weights of {source.path} do not fit this run: {error}. Match its "
            "algo.network and environment"
            + (", or take only the agents' weights with init_weights=final." if everything else ".")
        ) from error
    _check_same_arithmetic(source, experiment.algo.network)
    return {name: given[name] for name in like}


def _check_same_arithmetic(source: Run, network: NetworkConfig) -> None:
    """Some settings change what weights mean, though not their shapes."""
    names = ["activation", "layer_norm"]
    if network.reads_entities:
        names += ["transformer.heads", "transformer.attention", "transformer.embedding_relu"]
    for name, old, new in differences(source.experiment.algo.network, network):
        if name in names:
            raise InputError(
                f"init_from: the weights of {source.path} were trained with algo.network.{name}="
                f"{old}, not {new}. Match it."
            )
