"""`gymnax:NAME`: gymnax's single-agent tasks."""

import dataclasses
import inspect
from typing import Any

import gymnax

from covey.core.errors import InputError, suggest
from covey.envs.checks.conformance import check_shapes
from covey.envs.options import blame_options, check_arguments, match
from covey.envs.suites.gymnax_any import GymnaxAdapter


def names() -> list[str]:
    return list(gymnax.registered_envs)


def make(name: str, options: dict[str, Any]) -> GymnaxAdapter:
    """Make a task. Each option is a field of its parameters, or else an argument of its class."""
    name = match(name, names(), "env.id")
    try:
        env, parameters = gymnax.make(name)
    except OSError as error:
        raise InputError(f"env.id: {name} could not download its data ({error}).") from error
    if not options:
        return GymnaxAdapter(env, parameters)
    fields = [field.name for field in dataclasses.fields(parameters)]
    known = [*fields, *inspect.signature(type(env)).parameters]
    for option in options:
        if option not in known:
            raise InputError(f"env.options.{option}: unknown option. {suggest(option, known)}")
    parameter_changes = {key: value for key, value in options.items() if key in fields}
    class_arguments = {key: value for key, value in options.items() if key not in fields}
    check_arguments(type(parameters), parameter_changes)
    check_arguments(type(env), class_arguments)
    with blame_options(options, type(parameters), type(env), error_types=(Exception,)):
        if class_arguments:
            env, parameters = gymnax.make(name, **class_arguments)
        adapted = GymnaxAdapter(env, parameters.replace(**parameter_changes))
        check_shapes(adapted)  # Most parameters are first used in a step.
    return adapted
