"""How much memory a run needs, worked out from shapes before anything is allocated."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import Any

import jax
from rich.filesize import decimal

from covey.config.registry import ALGORITHMS
from covey.core.errors import InputError
from covey.core.rollout import blank_timestep
from covey.core.settings import Settings, flatten
from covey.core.spec import DEFAULT_HORIZON, Entities, EnvSpec, Vector
from covey.core.system import memory_bytes
from covey.devices.mesh import DeviceMesh
from covey.evaluation.config import EvalConfig
from covey.learning.config import LearnerConfig
from covey.maths.target import on_cpu
from covey.planning.plan import RunPlan
from covey.rollouts.collectors import runs_in_workers
from covey.training.trainer import Trainer, TrainState

_PYTHON_ENVIRONMENT = 20_000
"""The bytes that even the smallest environment takes in a worker, with its adapter."""
_MEMORIES = ("algo.network.memory_*", "algo.blocks.*")
_NETWORKS = ("algo.network.*", "algo.mixer.*", "algo.blocks.*")
_ROLLOUTS = ("algo.num_envs", "algo.rollout_steps")
_BATCHES = ("algo.batch_size", "algo.replay.window", "algo.replay.burn_in")


def footprint(trainer: Trainer, shapes: TrainState, mesh: DeviceMesh) -> dict[str, int]:
    """Return the bytes for all seeds, by the advice that would shrink them.

    What the state holds is exact. The space to compute in is an estimate.
    """
    experiment, spec = trainer.experiment, trainer.task.spec
    algo, seeds, work = experiment.algo, mesh.shape[0], trainer.learner.workload()
    replay = _bytes(trainer.learner.buffer(shapes.learner))
    weights = 2 * (_bytes(shapes.learner) - replay)
    working = seeds * max(_working_bytes(spec, x) for x in trainer.plan.learners.values())
    environment = _bytes(shapes.collector) // algo.num_envs
    timestep = seeds * _bytes(jax.eval_shape(lambda: blank_timestep(spec)))
    step = 2 * timestep + _bytes(shapes.collector.carry) // algo.num_envs
    history = 0
    if runs_in_workers(trainer.task):
        environment += seeds * _PYTHON_ENVIRONMENT
    else:
        history = 3 * spec.horizon * _bytes(shapes.collector.episodes.totals) // algo.num_envs
        if not on_cpu():  # Each step has a start made ahead for it.
            step += _bytes(shapes.collector.envs.now) // algo.num_envs
    playing = environment * algo.num_envs + step * algo.rollout_size
    episodes = experiment.eval.episodes
    # Each part has its bytes, the usual advice, and the settings that it grows with.
    parts = [
        (replay, "Lower algo.replay.capacity", ("algo.replay.*", *_ROLLOUTS, *_MEMORIES)),
        (weights, "Lower algo.network.layers", (*_NETWORKS, "algo.pool.keep", USERS_OWN)),
        (playing, "Lower algo.num_envs", (*_ROLLOUTS, *_MEMORIES, "env.max_steps")),
        (work.batch_steps * working, work.setting, (*_BATCHES, *_ROLLOUTS, *_NETWORKS)),
        (
            episodes * 2 * (environment + working),
            "Lower eval.episodes",
            ("eval.episodes", *_NETWORKS),
        ),
        (
            episodes * history,
            "Limit the horizon with env.max_steps",
            ("eval.episodes", "env.max_steps"),
        ),
    ]
    by_advice: Counter[str] = Counter()
    for size, advice, settings in parts:
        culprit = most_enlarged(trainer.plan, settings)
        by_advice[f"Lower {culprit}" if culprit else advice] += size
    if on_cpu():  # Reading a checkpoint takes another copy of the state, whose bulk is the replay.
        by_advice["Lower algo.replay.capacity, for the copy that a resume reads"] = replay
    return dict(by_advice)


def check_fits(parts: dict[str, int], mesh: DeviceMesh) -> None:
    """Each process checks its share against its own devices. COVEY_MEMORY_GB overrules them."""
    devices, needed = mesh.grid.local_devices, sum(parts.values()) // jax.process_count()
    if devices[0].platform == "cpu":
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


def _working_bytes(spec: EnvSpec, algo: LearnerConfig) -> int:
    """Estimate the bytes of the activations and gradients of one environment step."""
    network, parts = algo.network, jax.tree.leaves(spec.observation)
    seen = sum(3 * x.size if isinstance(x, Vector) else 10 * math.prod(x.shape) for x in parts)
    dense = sum(network.layers + network.head_layers)
    if network.reads_entities:
        rows = sum(part.rows for part in parts if isinstance(part, Entities))
        dense += rows * network.transformer.blocks * network.transformer.inner_width // 2
    dense += sum(size for name, size, _ in sizes(algo) if name.startswith(("mixer.", "blocks.")))
    return 4 * spec.agents * (seen + 2 * dense + 8 * network.memory_layers * network.memory_width)


USERS_OWN = "own"
"""The pattern for settings that only the user's own algorithm has, which may size anything."""

_NOTABLE = 4
"""A setting is blamed only if it is more than this many times its default."""
_USUAL_WIDTH = 64
"""What a list of layers is compared with, if by default it is empty."""
_BUILT_IN = {name for _, config in ALGORITHMS.values() for name in config.model_fields}


def most_enlarged(plan: RunPlan, patterns: Sequence[str]) -> str | None:
    """Name the setting, of those that match a pattern, that has been raised the most, if any."""
    experiment = plan.experiment
    ratios = {}
    for group, algo in plan.learners.items():
        for name, size, default in sizes(algo):
            kind = f"algo.{name}" if name.partition(".")[0] in _BUILT_IN else USERS_OWN
            is_inherited = not group or name not in flatten(experiment.groups[group].algo)
            prefix = "" if is_inherited else f"groups.{group}."
            ratios[kind, f"{prefix}algo.{name}"] = size / default
    ratios["eval.episodes", "eval.episodes"] = experiment.eval.episodes / EvalConfig().episodes
    ratios["env.max_steps", "env.max_steps"] = (experiment.env.max_steps or 0) / DEFAULT_HORIZON
    blamed = {
        name: ratio
        for (kind, name), ratio in ratios.items()
        if ratio > _NOTABLE and any(fnmatch(kind, pattern) for pattern in patterns)
    }
    return max(blamed, key=blamed.__getitem__, default=None)


def sizes(settings: Settings, defaults: Any = None) -> Iterator[tuple[str, int, int]]:
    """Yield the dotted name, size and default size of each whole number and list of widths."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        default = getattr(defaults, name, field.default)
        if isinstance(value, Settings):
            for inner, size, usual in sizes(value, default):
                yield f"{name}.{inner}", size, usual
        elif type(value) is int:
            yield name, value, max(default, 1) if type(default) is int else 1
        elif isinstance(value, tuple) and value and all(type(x) is int for x in value):
            usual = sum(default) if isinstance(default, tuple) else 0
            yield name, sum(value), usual or _USUAL_WIDTH
