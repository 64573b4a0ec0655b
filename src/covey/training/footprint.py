"""How much memory a run needs, worked out from shapes before anything is allocated."""

import math
import os
from typing import Any

import jax
from rich.filesize import decimal

from covey.core.errors import InputError
from covey.core.rollout import blank_timestep
from covey.core.spec import Vector
from covey.core.system import memory_bytes
from covey.devices.mesh import DeviceMesh
from covey.maths.target import on_cpu
from covey.training.trainer import Trainer, TrainState

_REPLAY = "Lower algo.replay.capacity"


def footprint(trainer: Trainer, shapes: TrainState, mesh: DeviceMesh) -> dict[str, int]:
    """Bytes for all seeds, by the advice that would shrink them.

    What the state holds is exact. The space to compute in is an estimate.
    """
    algo, seeds, work = trainer.experiment.algo, mesh.shape[0], trainer.learner.workload()
    replay = _bytes(trainer.learner.buffer(shapes.learner))
    playing = _bytes(shapes.collector)
    timestep = seeds * _bytes(jax.eval_shape(lambda: blank_timestep(trainer.task.spec)))
    step = 2 * timestep + _bytes(shapes.collector.carry) // algo.num_envs
    scored = (playing // algo.num_envs + seeds * _working_bytes(trainer)) * 2
    compiled = shapes.collector.envs is not None  # Only then does evaluation keep a history.
    totals = compiled * _bytes(shapes.collector.episodes.totals) // algo.num_envs
    if compiled and not on_cpu():  # Each step has a start made ahead for it.
        step += _bytes(shapes.collector.envs.now) // algo.num_envs
    spec, episodes = trainer.task.spec, trainer.experiment.eval.episodes
    return {
        _REPLAY: replay,
        "Lower algo.network.memory_width or .layers": 2 * (_bytes(shapes.learner) - replay),
        "Lower algo.num_envs or algo.rollout_steps": playing + step * algo.rollout_size,
        work.setting: seeds * work.batch_steps * _working_bytes(trainer),
        "Lower eval.episodes": episodes * scored,
        "Limit the horizon with env.max_steps": 3 * episodes * spec.horizon * totals,
    }


def check_fits(parts: dict[str, int], mesh: DeviceMesh) -> None:
    """Each process checks its share against its own devices. COVEY_MEMORY_GB overrules them."""
    devices, needed = mesh.grid.local_devices, sum(parts.values()) // jax.process_count()
    if devices[0].platform == "cpu":
        # Reading a checkpoint takes another copy of the state, whose bulk is the replay.
        needed += parts[_REPLAY]
        available: float = memory_bytes()
    else:
        available = sum(
            (each.memory_stats() or {}).get("bytes_limit", math.inf) for each in devices
        )
    try:
        available = 1e9 * float(os.environ.get("COVEY_MEMORY_GB") or available / 1e9)
    except ValueError as error:
        raise InputError(f"COVEY_MEMORY_GB: should be a number ({error}).") from error
    if needed > available:
        advice = max(parts, key=parts.__getitem__)
        raise InputError(
            f"This run needs about {decimal(needed)} of memory, and there are "
            f"{decimal(int(available))}. {advice}, which takes {decimal(parts[advice])}"
            + (f" for the {mesh.seeds} seeds, or lower seeds." if mesh.seeds > 1 else ".")
            + " To overrule this estimate, set COVEY_MEMORY_GB."
        )


def _bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _working_bytes(trainer: Trainer) -> int:
    """Roughly, the activations and gradients of one environment step."""
    spec, network = trainer.task.spec, trainer.experiment.algo.network
    seen = sum(
        3 * part.size if isinstance(part, Vector) else 10 * math.prod(part.shape)
        for part in jax.tree.leaves(spec.observation)
    )
    dense = 2 * sum(network.layers + network.head_layers)
    return 4 * spec.agents * (seen + dense + 8 * network.memory_layers * network.memory_width)
