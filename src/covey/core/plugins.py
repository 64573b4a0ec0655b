"""Imports the code that settings name: the user's `py:MODULE:FACTORY`, or an optional package."""

import importlib
import inspect
import site
import sysconfig
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from covey.core.errors import InputError, suggest
from covey.core.option_types import check_option_types


def load_factory(reference: str, setting: str) -> Callable[..., Any]:
    """Import the module that `reference` names and return the callable in it."""
    prefix, *parts = reference.split(":")
    words = [word for part in parts for word in part.split(".")]
    if prefix.lower() != "py" or len(parts) != 2 or not all(map(str.isidentifier, words)):
        raise InputError(
            f"{setting}: '{reference}' is not of the form py:MODULE:FACTORY. "
            "For make() in tasks/maze.py, write py:tasks.maze:make."
        )
    module_name, name = parts
    try:
        module = importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{setting}: cannot import '{module_name}' ({error}). "
            "Install it, or run from the folder that holds it."
        ) from error
    factory: Any = getattr(module, name, None)
    if not callable(factory) or name.startswith("__"):
        callables = [key for key, value in vars(module).items() if callable(value)]
        hint = suggest(name, [key for key in callables if not key.startswith("__")])
        raise InputError(f"{setting}: '{module_name}' has no '{name}'. {hint}")
    return factory


def call_with_options(factory: Callable[..., Any], options: Mapping[str, Any], setting: str) -> Any:
    """Call `factory(**options)`. A missing, unknown or mistyped option is an `InputError`."""
    signature = inspect.signature(factory)
    try:
        signature.bind(**options)
    except TypeError as error:
        unknown = [name for name in options if name not in signature.parameters]
        if not unknown:
            raise InputError(f"{setting}: {error}. Set it as {setting}.NAME=VALUE.") from error
        hint = suggest(unknown[0], signature.parameters)
        raise InputError(f"{setting}.{unknown[0]}: unknown option. {hint}") from error
    check_option_types(factory, options, setting)
    return factory(**options)


def import_extra(module: str, extra: str, purpose: str) -> Any:
    """Import an optional package, or say which of covey's extras `purpose` needs."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(extra, purpose, str(error)) from error


def missing_extra(extra: str, purpose: str, reason: str) -> InputError:
    return InputError(
        f"{purpose} needs the '{extra}' extra ({reason}). "
        f"In covey's folder, run: pip install '.[{extra}]'"
    )


def is_installed(path: Path) -> bool:
    """Return whether the path is in the standard library, in site-packages or in covey itself."""
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    folders.append(str(Path(__file__).parents[1]))
    return any(path.is_relative_to(Path(folder).resolve()) for folder in folders)
