"""Writing a run in progress to its folder as named arrays, and reading it back."""

import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from covey.core.errors import InputError
from covey.devices import cluster
from covey.devices.mesh import one_shard, without_keys
from covey.maths.arrays import MismatchError, by_name, fill, is_flat
from covey.policies.policy import AbstractPolicy
from covey.runs.folder import LOGS, RunFolder
from covey.runs.migrations import FORMAT, upgrade_checkpoint
from covey.runs.stored_run import stored_name
from covey.training.programs import Programs
from covey.training.progress import BestPolicy, MetricsAccumulator, means_of, select_by_seed
from covey.training.trainer import TrainState

_BUDGET_PREFIX = "judge/"
"""The start of the names under which a checkpoint stores the evaluation budget."""


class Checkpoint(NamedTuple):
    """All that a run needs to resume. The state's `collector` is None if episodes must restart.

    Attributes:
        finished_early_of: The run's total rollouts if a monitor finished it here, and otherwise 0.
            The run stays finished until it is given another total.
    """

    state: TrainState
    best: BestPolicy
    metrics: MetricsAccumulator
    seconds: float
    failed: Bool[np.ndarray, " seed"]
    budget: dict[str, Any]
    finished_early_of: int = 0


def save(folder: RunFolder, steps: int, checkpoint: Checkpoint, policy: AbstractPolicy) -> None:
    """Write the policies and then the checkpoint, so that the policies are never older than it."""
    best = checkpoint.best
    failed = checkpoint.failed
    # A failed seed leaves its best policy. Before any evaluation, the latest policy is the best.
    save_policies(folder, "final", select_by_seed(failed, best.policy, policy))
    save_policies(folder, "best", select_by_seed(failed | (best.latest > 0), best.policy, policy))
    folder.sync_logs()
    folder.checkpoints.save(steps, named_arrays(folder, steps, checkpoint))


def named_arrays(folder: RunFolder, steps: int, checkpoint: Checkpoint) -> dict[str, Any]:
    """Return what a checkpoint stores, which includes the lengths of the folder's logs."""
    arrays = {
        "format": np.array(FORMAT),
        "seconds": np.array(checkpoint.seconds),
        "failed": checkpoint.failed,
    }
    if checkpoint.finished_early_of:
        arrays["finished_early_of"] = np.array(checkpoint.finished_early_of)
    for log, lines in zip(LOGS, folder.count_lines(steps), strict=True):
        arrays[f"lines/{log}"] = np.array(lines)
    for name, values in checkpoint.budget.items():
        arrays[_BUDGET_PREFIX + name] = np.array(values, np.float64)
    arrays |= by_name({"best": checkpoint.best, "metrics": checkpoint.metrics.sums})
    arrays |= by_name(without_keys(checkpoint.state))
    # Arrays that training packs into one vector are stored separately, under their names.
    packed_names = [name for name, leaf in arrays.items() if is_flat(leaf)]
    for name in packed_names:
        parts = jax.tree.map(cluster.to_host, arrays.pop(name)).parts()
        arrays |= {f"{name}/{part}": array for part, array in parts.items()}
    return arrays


def save_policies(folder: RunFolder, kind: str, policy: AbstractPolicy) -> None:
    """Write a file for each seed. `kind` is "final", "best", or a snapshot's step."""
    arrays = by_name(policy)
    names = [stored_name(name) for name in arrays]
    for seed, weights in enumerate(zip(*arrays.values(), strict=True)):
        folder.write_policy(seed, kind, dict(zip(names, weights, strict=True)))


def load(folder: RunFolder, programs: Programs, seeds: int | None = None) -> Checkpoint | None:
    """Return the newest checkpoint, checked against the programs, or None if there is none.

    Args:
        seeds: The number of seeds in the checkpoint, if the programs are for another number.
    """
    stored = folder.checkpoints.load_newest()
    if stored is None:
        _check_nothing_to_lose(folder)
        folder.check_logs(0, 0, [0, 0])
        return None
    mesh = replace(programs.mesh, seeds=seeds or programs.mesh.seeds)
    # The seed axis may have been padded to fill the devices that the run was then using.
    arrays = {name: array[: mesh.seeds] if array.ndim else array for name, array in stored.items()}
    state_shapes, policy_shapes = mesh.host_shapes((programs.shapes, programs.policy_shapes))
    policy = jax.eval_shape(one_shard, policy_shapes)
    best = BestPolicy.unscored(policy, programs.trainer.plan, mesh.seeds)
    required_fields = set(TrainState._fields) - {"collector"}
    try:
        arrays = upgrade_checkpoint(arrays, by_name({"best": best}) | by_name(state_shapes))
        required = {
            name: array for name, array in arrays.items() if name.split("/")[0] in required_fields
        }
        state = fill(state_shapes._replace(collector=None), required)
        best = fill(best, arrays, "best/")
    except (MismatchError, KeyError) as error:
        raise InputError(
            f"{folder.path}: the checkpoint does not fit config.yaml ({error}). "
            "Undo any edit to that file, the environment or the algorithm."
        ) from error
    try:
        state = state._replace(collector=fill(state_shapes.collector, arrays, "collector/"))
    except MismatchError as error:
        warnings.warn(
            f"The environments' saved state no longer fits ({error}), so they begin new "
            "episodes. Everything else is restored.",
            stacklevel=1,
        )
    steps = state.rollouts.item(0) * programs.trainer.experiment.algo.rollout_size
    folder.check_logs(steps, mesh.seeds, [arrays.get(f"lines/{name}") for name in LOGS])
    budget = {
        name.removeprefix(_BUDGET_PREFIX): array
        for name, array in arrays.items()
        if name.startswith(_BUDGET_PREFIX)
    }
    return Checkpoint(
        state=state,
        best=best,
        metrics=MetricsAccumulator(means_of(arrays, "metrics/")),
        seconds=float(arrays["seconds"]),
        failed=arrays.get("failed", np.zeros(mesh.seeds, bool)),
        budget=budget,
        finished_early_of=int(arrays.get("finished_early_of", 0)),
    )


def _check_nothing_to_lose(folder: RunFolder) -> None:
    """Raise an error if a run with no checkpoint has policies that a new start would overwrite.

    A run that died while it wrote its first checkpoint may start again.
    """
    died = folder.read_record()["status"] in ("running", "failed")
    if folder.has_policies() and not (died and folder.checkpoints.path.exists()):
        raise InputError(
            f"{folder.checkpoints.path} is missing or empty, and starting again would overwrite "
            "the run's policies. Restore it from a copy, or train a new run from its config.yaml."
        )
