"""Importing the packages that covey's extras install."""

import importlib
from typing import Any

from covey.core.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise missing_extra(extra, purpose, str(error)) from error


def missing_extra(extra: str, purpose: str, reason: str) -> InputError:
    return InputError(
        f"{purpose} needs the '{extra}' extra ({reason}). "
        f"In covey's folder, run: pip install '.[{extra}]'"
    )
