"""Packages whose modules can be reached as attributes, without being imported until then."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType


def submodule(package: str, name: str) -> ModuleType:
    if name.startswith("_") or not find_spec(f"{package}.{name}"):
        raise AttributeError(f"module '{package}' has no attribute '{name}'")
    return import_module(f"{package}.{name}")
