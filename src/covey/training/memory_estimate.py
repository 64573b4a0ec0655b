"""How much memory a run needs, worked out from shapes before anything is allocated."""

import math
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatch
from typing import Any, NamedTuple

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
from covey.maths.platform import on_cpu
from covey.networks.config import MEMORY_OPTIONS, GTrXLOptions, LRUOptions, NetworkConfig
from covey.planning.plan import RunPlan
from covey.rollouts.collectors import runs_in_workers
from covey.training.trainer import Trainer, TrainState

_PYTHON_ENV_BYTES = 20_000
"""The bytes that even the smallest environment takes in a worker, with its adapter."""

# These patterns match the settings that a part of the estimate grows with.
_MEMORIES = ("algo.network.memory_*", "algo.blocks.*")
_NETWORKS = ("algo.network.*", "algo.mixer.*", "algo.blocks.*")
_ROLLOUTS = ("algo.num_envs", "algo.rollout_steps")
_BATCHES = ("algo.batch_size", "algo.replay.window", "algo.replay.burn_in")
_CUSTOM = "custom"
"""The pattern for settings that only the user's algorithm has, which may size anything."""
_BUILT_IN_SETTINGS = {name for _, config in ALGORITHMS.values() for name in config.model_fields}

_NOTABLE_RATIO = 4
"""A setting is blamed only if it is more than this many times its default."""
_USUAL_WIDTH = 64
"""The width that a list of layers is compared with, if by default the list is empty."""


class _Part(NamedTuple):
    """One use of memory: its bytes, the usual way to shrink it, and the settings it grows with."""

    size: int
    advice: str
    settings: tuple[str, ...]


def estimate_memory(trainer: Trainer, shapes: TrainState, mesh: DeviceMesh) -> dict[str, int]:
    """Return the bytes that all seeds need, keyed by the advice that would shrink them.

    The size of the state is exact. The working space of the computation is an estimate.
    """
    by_advice: Counter[str] = Counter()
    for part in _parts(trainer, shapes, seeds=mesh.shape[0]):
        setting = _most_enlarged(trainer.plan, part.settings)
        by_advice[f"Lower {setting}" if setting else part.advice] += part.size
    if on_cpu():  # Reading a checkpoint takes another copy of the state, whose bulk is the replay.
        replay = _bytes(trainer.learner.buffer(shapes.learner))
        by_advice["Lower algo.replay.capacity, for the copy that a resume reads"] = replay
    return dict(by_advice)


def _parts(trainer: Trainer, shapes: TrainState, seeds: int) -> list[_Part]:
    """Return the uses of memory. Every size here is in bytes, and covers all the seeds."""
    algo = trainer.experiment.algo
    spec = trainer.task.spec
    collector = shapes.collector
    workload = trainer.learner.workload()

    replay = _bytes(trainer.learner.buffer(shapes.learner))
    weights = 2 * (_bytes(shapes.learner) - replay)
    activations = seeds * max(
        _activation_bytes(spec, config) for config in trainer.plan.algorithms.values()
    )
    per_env = _bytes(collector) // algo.num_envs
    timestep = seeds * _bytes(jax.eval_shape(lambda: blank_timestep(spec)))
    per_step = 2 * timestep + _bytes(collector.carry) // algo.num_envs
    per_episode_history = 0
    if runs_in_workers(trainer.task):
        per_env += seeds * _PYTHON_ENV_BYTES
    else:
        per_episode_history = 3 * spec.horizon * _bytes(collector.episodes.totals) // algo.num_envs
        if not on_cpu():  # A reset is computed in advance for each step.
            per_step += _bytes(collector.envs.now) // algo.num_envs

    rollout = per_env * algo.num_envs + per_step * algo.rollout_size
    batch = workload.batch_steps * activations
    evaluation = trainer.experiment.eval.episodes * 2 * (per_env + activations)
    histories = trainer.experiment.eval.episodes * per_episode_history
    return [
        _Part(replay, "Lower algo.replay.capacity", ("algo.replay.*", *_ROLLOUTS, *_MEMORIES)),
        _Part(weights, "Lower algo.network.layers", (*_NETWORKS, "algo.pool.keep", _CUSTOM)),
        _Part(rollout, "Lower algo.num_envs", (*_ROLLOUTS, *_MEMORIES, "env.max_steps")),
        _Part(batch, workload.setting, (*_BATCHES, *_ROLLOUTS, *_NETWORKS)),
        _Part(evaluation, "Lower eval.episodes", ("eval.episodes", *_NETWORKS)),
        _Part(
            histories, "Limit the horizon with env.max_steps", ("eval.episodes", "env.max_steps")
        ),
    ]


def check_fits(parts: dict[str, int], mesh: DeviceMesh) -> None:
    """Raise an error if this process's share of the estimate exceeds its devices' memory."""
    needed = sum(parts.values()) // jax.process_count()
    available = _available_bytes(mesh)
    if needed <= available:
        return
    advice = max(parts, key=lambda advice: parts[advice])
    advice = f"{advice}, which takes {decimal(parts[advice])}"
    if mesh.seeds > 1:
        advice += f" for the {mesh.seeds} seeds, or lower seeds"
    raise InputError(
        f"This run needs about {decimal(needed)} of memory, and there are "
        f"{decimal(int(available))} available. {advice}. To override the amount that is "
        "available, set COVEY_MEMORY_GB."
    )


def _available_bytes(mesh: DeviceMesh) -> float:
    if override := os.environ.get("COVEY_MEMORY_GB"):
        try:
            return 1e9 * float(override)
        except ValueError as error:
            raise InputError(f"COVEY_MEMORY_GB: should be a number ({error}).") from error
    devices = mesh.grid.local_devices
    if devices[0].platform == "cpu":
        return memory_bytes()
    return sum((device.memory_stats() or {}).get("bytes_limit", math.inf) for device in devices)


def _bytes(shapes: Any) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _activation_bytes(spec: EnvSpec, algo: LearnerConfig) -> int:
    """Estimate the bytes of the activations and gradients of one environment step."""
    network = algo.network
    parts = jax.tree.leaves(spec.observation)
    inputs = sum(
        3 * part.size if isinstance(part, Vector) else 10 * math.prod(part.shape) for part in parts
    )
    units = sum(network.layers + network.head_layers)
    if network.reads_entities:
        rows = sum(part.rows for part in parts if isinstance(part, Entities))
        units += rows * network.transformer.blocks * network.transformer.inner_width // 2
    units += sum(size for name, size, _ in _sizes(algo) if name.startswith(("mixer.", "blocks.")))
    memory = network.memory_layers * _memory_activations(spec, network)
    floats_per_agent = inputs + 2 * units + memory
    return 4 * spec.agents * floats_per_agent


def _memory_activations(spec: EnvSpec, network: NetworkConfig) -> int:
    """Estimate the floats that one recurrent layer needs for one agent's step and its gradient."""
    width = network.memory_width
    if network.memory == "lru":
        states = LRUOptions(**network.memory_options).states or width
        return 4 * width + 6 * states
    if network.memory != "gtrxl":
        return 8 * width
    options = GTrXLOptions(**network.memory_options)
    scores = options.heads * (options.context + options.PIECE_STEPS)
    floats = 32 * width + 2 * (options.inner_width or width) + 4 * scores
    if spec.freezes_memory:  # Turns are run step by step, and every step's cache is kept.
        floats += options.context * width
    return floats


def _most_enlarged(plan: RunPlan, patterns: Sequence[str]) -> str | None:
    """Return the matching setting that is furthest above its default, if any is notably so."""
    experiment = plan.experiment
    ratios = {}  # A key holds the name that patterns match, and the name that the user types.
    for group, algo in plan.algorithms.items():
        for name, size, default in _sizes(algo):
            is_built_in = name.partition(".")[0] in _BUILT_IN_SETTINGS
            matched_as = f"algo.{name}" if is_built_in else _CUSTOM
            setting = f"algo.{name}"
            if group and name in flatten(experiment.groups[group].algo):
                setting = f"groups.{group}.{setting}"
            ratios[matched_as, setting] = size / default
    ratios["eval.episodes", "eval.episodes"] = experiment.eval.episodes / EvalConfig().episodes
    ratios["env.max_steps", "env.max_steps"] = (experiment.env.max_steps or 0) / DEFAULT_HORIZON
    notable = {
        setting: ratio
        for (matched_as, setting), ratio in ratios.items()
        if ratio > _NOTABLE_RATIO and any(fnmatch(matched_as, pattern) for pattern in patterns)
    }
    return max(notable, key=lambda setting: notable[setting], default=None)


def _sizes(settings: Settings, defaults: Any = None) -> Iterator[tuple[str, int, int]]:
    """Yield the dotted name, size and default size of each whole number and list of widths."""
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        default = getattr(defaults, name, field.default)
        if isinstance(value, Settings):
            for inner, size, usual in _sizes(value, default):
                yield f"{name}.{inner}", size, usual
        elif name == "memory_options" and isinstance(settings, NetworkConfig):
            if options := MEMORY_OPTIONS.get(settings.memory):
                for inner, size, usual in _sizes(options(**value)):
                    yield f"{name}.{inner}", size, usual
        elif type(value) is int:
            yield name, value, max(default, 1) if type(default) is int else 1
        elif isinstance(value, tuple) and value and all(type(item) is int for item in value):
            usual = sum(default) if isinstance(default, tuple) else 0
            yield name, sum(value), usual or _USUAL_WIDTH
