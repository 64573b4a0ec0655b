"""Importing JaxMARL without its printing and, for the `covey` command, without unused tasks.

The command imports this module as it starts, so it uses no JAX.
"""

import importlib.util
import io
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.machinery import PathFinder
from types import ModuleType
from typing import Any

_lazy_import_enabled = False


def enable_lazy_jaxmarl_import() -> None:
    """Make `import_jaxmarl` load only the families of tasks that are used.

    JaxMARL imports every family at once, which takes several times as long as importing one. To
    avoid that, half-initialised packages are put in `sys.modules`, where any other code would
    find them too. So only a program that owns its process, as the command does, may call this.
    """
    global _lazy_import_enabled
    _lazy_import_enabled = True


def import_jaxmarl() -> ModuleType:
    """Import JaxMARL and return the package."""
    if _lazy_import_enabled:
        _defer_package_init("jaxmarl")
        _defer_package_init("jaxmarl.environments")
    with _protect_streams():
        return importlib.import_module("jaxmarl")


def _defer_package_init(name: str) -> None:
    """Register a package, but run its `__init__.py` only when a name defined there is needed."""
    if name in sys.modules:
        return
    spec = importlib.util.find_spec(name)
    if spec is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named '{name}'")
    run_init = spec.loader.exec_module
    package = importlib.util.module_from_spec(spec)
    sys.modules[name] = package
    parent, _, child = name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)

    def load_attribute(attribute: str) -> Any:
        is_submodule = PathFinder.find_spec(attribute, package.__path__) is not None
        if is_submodule:
            return importlib.import_module(f"{name}.{attribute}")
        del package.__getattr__
        with _protect_streams():
            run_init(package)
        return getattr(package, attribute)

    vars(package)["__getattr__"] = load_attribute


@contextmanager
def _protect_streams() -> Iterator[None]:
    """Discard what JaxMARL prints as it is imported, and restore `sys.stdout` and `sys.stderr`.

    JaxMARL resets both streams to the original ones before it prints, so `sys.__stdout__` must be
    replaced too.
    """
    original_stdout = sys.__stdout__
    with redirect_stdout(io.StringIO()) as discarded, redirect_stderr(sys.stderr):
        sys.__stdout__ = discarded  # type: ignore[misc, assignment]
        try:
            yield
        finally:
            sys.__stdout__ = original_stdout  # type: ignore[misc]
