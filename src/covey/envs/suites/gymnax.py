"""`gymnax:NAME`."""

import dataclasses
import inspect
from typing import Any

import gymnax

from covey.core.errors import InputError, suggest
from covey.envs.checks.conformance import check_shapes
from covey.envs.options import blamed_on, check_arguments, match
from covey.envs.suites.gymnax_any import Gymnax


def names() -> list[str]:
    return list(gymnax.registered_envs)


def make(name: str, options: dict[str, Any]) -> Gymnax:
    """An option is a field of the task's parameters, or else an argument of its class."""
    name = match(name, names(), "env.id")
    try:
        env, parameters = gymnax.make(name)
    except OSError as error:
        raise InputError(f"env.id: {name} could not download its data ({error}).") from error
    if not options:
        return Gymnax(env, parameters)
    fields = [field.name for field in dataclasses.fields(parameters)]
    known = [*fields, *inspect.signature(type(env)).parameters]
    if option := next((name for name in options if name not in known), None):
        raise InputError(f"env.options.{option}: unknown option. {suggest(option, known)}")
    changes = {key: value for key, value in options.items() if key in fields}
    arguments = {key: value for key, value in options.items() if key not in fields}
    check_arguments(type(parameters), changes)
    check_arguments(type(env), arguments)
    with blamed_on(options, type(parameters), type(env), faults=(Exception,)):
        if arguments:
            env, parameters = gymnax.make(name, **arguments)
        adapted = Gymnax(env, parameters.replace(**changes))
        check_shapes(adapted)  # Most parameters are first used in a step.
    return adapted
