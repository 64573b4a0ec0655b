"""Applying `env.randomise` and `env.curriculum` to a task, and refusing options that cannot vary.

The task is first made with each choice and each end of a range, as `env.options` would make it. So
the values pass the task's own validation, and any change of shape shows.
"""

import inspect
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.interpreters.partial_eval import dce_jaxpr

from covey.core.errors import InputError
from covey.core.plugins import load_factory
from covey.devices.fingerprints import fingerprint
from covey.envs.config import EnvConfig
from covey.envs.python.env import PythonTask, inspect_option
from covey.envs.task import Task
from covey.envs.variation import Variation, VariedOption, declared_type
from covey.envs.varied_task import OptionValues, TaskFamily, VariedTask
from covey.maths.arrays import by_name

MakeTask = Callable[[Mapping[str, Any]], Task]
"""A function that makes the task, with some changes to `env.options`."""


def vary(plain: Task, config: EnvConfig, source: Any, make: MakeTask, trace: MakeTask) -> Task:
    """Return the task in which the options under `env.randomise` and `env.curriculum` vary.

    Args:
        source: The environment or factory that was passed from Python, if any.
        make: Makes the task from plain values, and checks it.
        trace: Makes a JAX task from traced values.
    """
    options = []
    longest = {}  # This has the value of each option that gives the longest episodes.
    horizon = plain.spec.horizon
    for option in config.varied_options():
        if isinstance(plain, PythonTask):
            option = _for_workers(option, plain)
        else:
            option = option.with_type(declared_type(option.name, _sources(plain, config, source)))
        horizons = [_check_value(option, value, plain, make) for value in option.values]
        if len(set(horizons)) > 1:
            longest[option.name] = option.values[horizons.index(max(horizons))]
        horizon = max(horizon, *horizons)
        options.append(option)
    if len(longest) > 1:
        horizon = max(horizon, make(longest).spec.horizon)

    spec = replace(plain.spec, horizon=horizon)
    variation = Variation(tuple(options), config.evaluate_randomised, plain.spec.horizon)
    if isinstance(plain, PythonTask):
        return replace(plain, spec=spec, variation=variation)

    def make_traced(values: OptionValues) -> Task:
        # The factory may need concrete results from JAX wherever it does not use a varied option.
        with jax.ensure_compile_time_eval(), warnings.catch_warnings(action="ignore"):
            return trace(values)

    def varied_task(*options: VariedOption) -> VariedTask:
        return VariedTask(
            plain.env,
            spec,
            plain.horizon_known,
            known_good=plain.known_good,
            variation=variation._replace(options=options),
            family=TaskFamily(make_traced),
        )

    for option in options:
        task = varied_task(option)
        _check_is_used(option, task)
    if len(options) > 1:
        task = varied_task(*options)
    if not plain.known_good:
        _check_repeatable(options[0], task, varied_task(*options))
    return task


def _refuse(option: VariedOption, reason: str) -> InputError:
    return InputError(f"{option.setting}: this option cannot vary, because {reason}")


def _check_value(option: VariedOption, value: Any, plain: Task, make: MakeTask) -> int:
    """Raise an error unless the task has the same shapes with this value. Return its horizon."""
    try:
        task = make({option.name: value})
    except InputError as error:
        message = str(error).replace(f"env.options.{option.name}", option.setting)
        if option.setting not in message:
            message = f"{option.setting}: with the value {value}, {message}"
        raise InputError(message) from error

    changed = [
        field.name
        for field in fields(task.spec)
        if getattr(task.spec, field.name) != getattr(plain.spec, field.name)
        and field.name != "horizon"
    ]
    if not changed and not isinstance(task, PythonTask) and _shapes(task) != _shapes(plain):
        changed = ["state or metrics"]
    if changed:
        raise _refuse(
            option,
            f"the value {value} changes the shape of the task (its {changed[0]}). To compare its "
            f"values, use covey study with --grid env.options.{option.name}=A,B.",
        )
    if _has_reward_wrapper(task) and not _has_reward_wrapper(plain):
        raise _refuse(
            option,
            f"the value {value} adds a wrapper that changes rewards, which the scores would then "
            f"include. Give env.options.{option.name}={value} as well.",
        )
    return task.spec.horizon


def _has_reward_wrapper(task: Task) -> bool:
    return isinstance(task, PythonTask) and task.env.inspection.reads_raw_rewards


def _first_step(task: Task) -> Any:
    key = jax.random.key(0)
    state, timestep = task.reset(key)
    return task.step(key, state, timestep.previous_action)


def _shapes(task: Task) -> dict[str, tuple[int, ...]]:
    arrays = by_name(jax.eval_shape(partial(_first_step, task)))
    return {name: array.shape for name, array in arrays.items()}


def _for_workers(option: VariedOption, task: PythonTask) -> VariedOption:
    """Check that a Python environment can be made again for each episode, and type the values."""
    if wrapper := task.env.inspection.stateful_reward_wrapper:
        raise _refuse(option, f"{wrapper} would forget its earlier episodes at each change.")
    declared, is_ignored = inspect_option(task.env, option.name, option.values)
    if is_ignored:
        raise _refuse(option, "the environment is the same for each of its values.")
    return option.with_type(declared)


def _sources(task: Task, config: EnvConfig, source: Any) -> Iterator[Any]:
    """Yield what may declare the type of an option: the factory, and then the environment."""
    if config.id.lower().startswith("py:"):
        source = load_factory(config.id, "env.id")
    if inspect.isclass(source) or inspect.isroutine(source):
        yield source
    env: Any = task.env
    while env is not None:
        yield env
        yield from (vars(env)[name] for name in ("options", "parameters") if name in _vars(env))
        env = _vars(env).get("env")


def _vars(env: Any) -> Mapping[str, Any]:
    return getattr(env, "__dict__", {})


def _check_is_used(option: VariedOption, task: VariedTask) -> None:
    """Raise an error unless a reset or a step computes something from the option's traced value."""
    try:
        values = {option.name: jax.eval_shape(lambda: jnp.array(np.array(option.values))[0])}
    except (TypeError, ValueError):
        raise _refuse(
            option,
            "a JAX environment can only be given numbers, true or false, or lists of one length.",
        ) from None

    def play(values: OptionValues) -> Any:
        key = jax.random.key(0)
        state, timestep = task.family.reset(values, key, None)
        after, outcome = task.family.step(values, key, state, timestep.previous_action)
        return timestep, after, outcome._replace(metrics={})

    try:
        jaxpr = jax.make_jaxpr(play)(values).jaxpr
    except Exception as error:  # With plain values the task worked, so the traced one is to blame.
        raise _refuse(
            option,
            f"the environment uses it as a Python value{_place_of(error)}. A varied option is a "
            "JAX array, so write jnp.where for `if`, and leave out float(), int() and NumPy.",
        ) from error
    _, (is_used,) = dce_jaxpr(jaxpr, [True] * len(jaxpr.outvars))
    if not is_used:
        raise _refuse(option, "nothing that the agents see or earn is computed from it.")


def _place_of(error: BaseException) -> str:
    """Name the last line outside JAX and NumPy that led to an error, as in " (maze.py, line 7)"."""
    while error.__cause__ and error.__cause__.__traceback__ and isinstance(error, InputError):
        error = error.__cause__
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        path = Path(frame.filename)
        if not {"jax", "numpy", "pydantic"} & set(path.parts):
            return f" ({path.name}, line {frame.lineno})"
    return ""


def _check_repeatable(option: VariedOption, first: VariedTask, second: VariedTask) -> None:
    """Raise an error if a reset and a step, which each call the factory, could get two tasks."""
    if fingerprint(partial(_first_step, first)) != fingerprint(partial(_first_step, second)):
        raise _refuse(
            option,
            "the factory makes a different environment each time that it is called. Give its "
            "random numbers a fixed seed.",
        )
