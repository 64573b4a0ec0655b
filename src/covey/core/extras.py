"""Importing the packages that covey's extras install."""

import importlib
from typing import Any

from covey.core.errors import InputError


def import_extra(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise InputError(
            f"{purpose} needs the '{extra}' extra ({error}). "
            f"In covey's folder, run: pip install '.[{extra}]'"
        ) from error
