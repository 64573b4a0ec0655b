"""Between a run in progress and its folder: what is saved, and how it is read back."""

import warnings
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
from covey.training.progress import BestPolicy, MetricsAccumulator, by_seed, means_of
from covey.training.trainer import TrainState


class Saved(NamedTuple):
    """A checkpoint. The state's `collector` is None if it has to begin afresh."""

    state: TrainState
    best: BestPolicy
    metrics: MetricsAccumulator
    seconds: float
    failed: Bool[np.ndarray, " seed"]
    budget: dict[str, Any]


def save(folder: RunFolder, steps: int, saved: Saved, policy: AbstractPolicy) -> None:
    """Write the policies and then the checkpoint, so that they are never behind it."""
    state, best, metrics, seconds, failed, budget = saved
    save_policies(folder, "final", by_seed(failed, best.policy, policy))
    save_policies(folder, "best", by_seed(failed | (best.latest > 0), best.policy, policy))
    folder.sync_logs()
    arrays = {"format": np.array(FORMAT), "seconds": np.array(seconds), "failed": failed}
    arrays |= {
        f"lines/{name}": np.array(n)
        for name, n in zip(LOGS, folder.count_lines(steps), strict=True)
    }
    arrays |= {f"judge/{name}": np.array(x, np.float64) for name, x in budget.items()}
    arrays |= by_name({"best": best, "metrics": metrics.sums}) | by_name(without_keys(state))
    for name in [name for name, leaf in arrays.items() if is_flat(leaf)]:
        parts = jax.tree.map(cluster.to_host, arrays.pop(name)).parts()
        arrays |= {f"{name}/{part}": array for part, array in parts.items()}
    folder.checkpoints.save(steps, arrays)


def save_policies(folder: RunFolder, kind: str, policy: AbstractPolicy) -> None:
    arrays = by_name(policy)
    for seed, parts in enumerate(zip(*arrays.values(), strict=True)):
        folder.write_policy(seed, kind, dict(zip(map(stored_name, arrays), parts, strict=True)))


def load(folder: RunFolder, programs: Programs) -> Saved | None:
    """The newest checkpoint, checked against the programs; None if the run died before one."""
    if (arrays := folder.checkpoints.load_newest()) is None:
        _check_nothing_to_lose(folder)
        folder.check_logs(0, 0, [0, 0])
        return None
    mesh = programs.mesh
    # The state was saved with any spare seeds that the devices of the time needed.
    arrays = {name: x[: mesh.seeds] if x.ndim else x for name, x in arrays.items()}
    like, policy = mesh.host_shapes((programs.shapes, programs.policy_shapes))
    best = BestPolicy.unscored(jax.eval_shape(one_shard, policy), programs.trainer.plan)
    try:
        arrays = upgrade_checkpoint(arrays, by_name({"best": best}) | by_name(like))
        own = {
            k: x
            for k, x in arrays.items()
            if k.split("/")[0] in ("learner", "key", "rollouts", "pays_dead")
        }
        state = fill(like._replace(collector=None), own)
        best = fill(best, arrays, "best/")
    except (MismatchError, KeyError) as error:
        raise InputError(
            f"{folder.path}: the checkpoint does not fit config.yaml ({error}). "
            "Undo any edit to that file, the environment or the algorithm."
        ) from error
    try:
        state = state._replace(collector=fill(like.collector, arrays, "collector/"))
    except MismatchError as error:
        warnings.warn(
            f"The environments' saved state no longer fits ({error}). Their episodes begin "
            "afresh; all else is restored.",
            stacklevel=1,
        )
    steps = state.rollouts.item(0) * programs.trainer.experiment.algo.rollout_size
    folder.check_logs(steps, mesh.seeds, [arrays.get(f"lines/{name}") for name in LOGS])
    metrics, failed = means_of(arrays, "metrics/"), arrays.get("failed", np.zeros(mesh.seeds, bool))
    budget = {k.removeprefix("judge/"): x for k, x in arrays.items() if k.startswith("judge/")}
    return Saved(state, best, MetricsAccumulator(metrics), float(arrays["seconds"]), failed, budget)


def _check_nothing_to_lose(folder: RunFolder) -> None:
    died = folder.read_record()["status"] in ("running", "failed")
    if folder.has_policies() and not (died and folder.checkpoints.path.exists()):
        raise InputError(
            f"{folder.checkpoints.path} is missing or empty, and starting again would overwrite "
            "the run's policies. Restore it from a copy, or train a new run from its config.yaml."
        )
