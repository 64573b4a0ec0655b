"""Between a run in progress and its folder: what is saved, and how it is read back."""

import warnings
from typing import NamedTuple

from covey.core.batching import take
from covey.core.errors import InputError
from covey.networks.policy import Policy
from covey.training.arrays import Arrays, MismatchError, by_name, fill
from covey.training.devices import without_keys
from covey.training.folder import RunFolder
from covey.training.ledger import Ledger
from covey.training.programs import TrainingPrograms
from covey.training.trainer import TrainState


class Saved(NamedTuple):
    """A checkpoint. The state's `world` is None if it has to begin afresh."""

    state: TrainState
    ledger: Ledger


def save(folder: RunFolder, steps: int, saved: Saved, policy: Policy) -> None:
    """Write the policies and then the checkpoint, so that they are never behind it."""
    ledger = saved.ledger
    save_policies(folder, "final", policy)
    save_policies(folder, "best", ledger.best if ledger.best_step.all() else policy)
    folder.checkpoints.save(steps, by_name(without_keys(saved.state)) | ledger.to_arrays())


def save_policies(folder: RunFolder, kind: str, policy: Policy) -> None:
    arrays = by_name(policy.network)
    for seed, parts in enumerate(zip(*arrays.values(), strict=True)):
        folder.write_policy(seed, kind, dict(zip(arrays, parts, strict=True)))


def load(folder: RunFolder, programs: TrainingPrograms) -> Saved | None:
    """The newest checkpoint, checked against the programs; None if the run died before one."""
    if (arrays := folder.checkpoints.load_newest()) is None:
        _check_nothing_to_lose(folder)
        return None
    # The state was saved with any spare seeds that the devices of the time needed.
    arrays = {name: x[: programs.layout.seeds] if x.ndim else x for name, x in arrays.items()}
    like = programs.layout.host_shapes(programs.shapes)
    try:
        state = fill(like._replace(world=None), _without(arrays, "world/", "ledger/"))
        ledger = Ledger.from_arrays(arrays, one_shard(programs.trainer.policy(state)))
    except (MismatchError, KeyError) as error:
        raise InputError(
            f"{folder.path}: the checkpoint does not fit config.yaml ({error}). "
            "Undo any edit to that file or to the environment."
        ) from error
    try:
        return Saved(state._replace(world=fill(like.world, arrays, "world/")), ledger)
    except MismatchError as error:
        warnings.warn(
            f"The environments' saved state no longer fits ({error}). Their episodes begin "
            "afresh; all else is restored.",
            stacklevel=1,
        )
        return Saved(state, ledger)


def one_shard(policy: Policy) -> Policy:
    """Each seed's policy, from arrays [seed, shard, ...]: a seed's shards all hold the same."""
    return take(policy, (slice(None), 0))


def _without(arrays: Arrays, *prefixes: str) -> Arrays:
    return {name: array for name, array in arrays.items() if not name.startswith(prefixes)}


def _check_nothing_to_lose(folder: RunFolder) -> None:
    died = folder.read_record()["status"] in ("running", "failed")
    if folder.has_policies() and not (died and folder.checkpoints.path.exists()):
        raise InputError(
            f"{folder.checkpoints.path} is missing or empty, and starting again would overwrite "
            "the run's policies. Restore it from a copy, or train a new run from its config.yaml."
        )
