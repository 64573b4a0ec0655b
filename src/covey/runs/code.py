"""The code that a run's settings name: finding it and reading its source, without running it."""

import ast
import importlib.util
import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from covey.core.plugins import is_installed
from covey.core.settings import Settings
from covey.runs.script import definitions_in_script

SourceFiles = dict[str, bytes]
"""The contents of Python files, by their paths from the folder that they are imported from."""

_first_read: dict[int, tuple[ModuleSpec, bytes]] = {}
_REFERENCE = re.compile(r"(?i:(pettingzoo)):([^:]+)|(?i:(py|gym)):([^:]*):(.*)", re.S)
_PETTINGZOO_NAMESPACES = {"atari": "pettingzoo", "butterfly": "pettingzoo", "mpe": "mpe2"}
_PETTINGZOO_NAMESPACES |= {"classic": "pettingzoo", "sisl": "pettingzoo"}


class Reference(NamedTuple):
    """py:MODULE:NAME, gym:MODULE:ID, pettingzoo:MODULE or pettingzoo:NAMESPACE/ID, in parts.

    `module` is what is imported for it.
    """

    prefix: str
    module: str
    name: str

    @staticmethod
    def of(text: str) -> "Reference":
        match: Any = _REFERENCE.fullmatch(text)
        if not match[1]:
            return Reference(match[3].lower(), match[4], match[5])
        # PettingZoo's own modules are read as ids.
        task = re.sub(r"^pettingzoo\.(\w+)\.(\w+)_(v\d+)$", r"\1/\2-\3", match[2])
        module, _, name = task.partition("/")
        if name:  # An unknown namespace is imported.
            module = _PETTINGZOO_NAMESPACES.get(module.lower(), module)
        return Reference("pettingzoo", module, name)


def references(settings: Any) -> set[str]:
    """Return every value in the settings that can name a module.

    A group's settings are stored unchecked, and their types later read bytes or a path as text.
    """
    if isinstance(settings, Settings):
        settings = settings.model_dump()
    if isinstance(settings, dict):
        settings = list(settings.values())
    if isinstance(settings, list | tuple | set | frozenset):
        return set().union(*map(references, settings))
    if isinstance(settings, bytes):
        settings = settings.decode(errors="replace")
    if isinstance(settings, PurePath):
        settings = str(settings)
    if isinstance(settings, str) and _REFERENCE.fullmatch(settings):
        return {str(settings)}
    return set()


def locate(module: str) -> Path | None:
    """Return a module's file, or a namespace package's folder. No package is imported for this."""
    top, *rest = module.split(".")
    with suppress(ImportError, ValueError, KeyError):
        spec = importlib.util.find_spec(top)
        folders = list(spec.submodule_search_locations or ()) if spec else []
        for name in rest:
            spec = PathFinder.find_spec(name, folders)
            folders = [str(Path(folder, name)) for folder in folders]
        if spec and spec.has_location and spec.origin:
            return Path(spec.origin).resolve()
        if spec and folders:
            return Path(folders[0]).resolve()
    return None


def user_sources(settings: Any) -> SourceFiles:
    """Return the user's modules that the settings name, and those of theirs that these import."""
    sources: SourceFiles = {}
    for reference in map(Reference.of, sorted(references(settings))):
        if reference.module == "__main__":
            _add_script(reference.name.partition(".")[0], sources)
        else:
            _add_module(reference.module, sources)
    return sources


def sources_in_use(settings: Any) -> SourceFiles:
    """Return `user_sources`, but each imported module as it was when it was first asked for here.

    A module that is edited after that goes on running as it was, until it is reloaded.
    """
    sources = user_sources(settings)
    for name, content in sources.items():
        module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        spec = getattr(sys.modules.get(module), "__spec__", None)
        if spec is not None:  # A reload gives the module a new spec.
            sources[name] = _first_read.setdefault(id(spec), (spec, content))[1]
    return sources


def changed_files(kept: SourceFiles, present: SourceFiles) -> list[str]:
    """Return the files that both have, with different lines."""
    shared = sorted(kept.keys() & present.keys())
    return [name for name in shared if kept[name].splitlines() != present[name].splitlines()]


def _add_script(name: str, sources: SourceFiles) -> None:
    if source := definitions_in_script(name).encode():
        sources[f"__main__/{name}.py"] = source
        for imported in _imports(source, []):
            _add_module(imported, sources)


def _add_module(module: str, sources: SourceFiles) -> None:
    parts = module.split(".")
    if not all(part.isidentifier() for part in parts):
        return
    if len(parts) > 1:  # Importing a module runs its packages too.
        _add_module(".".join(parts[:-1]), sources)
    file = locate(module)
    if file is None or file.suffix != ".py" or is_installed(file):
        return
    is_package = file.name == "__init__.py"
    name = "/".join(parts) + ("/__init__.py" if is_package else ".py")
    if name not in sources:
        sources[name] = file.read_bytes()
        for imported in _imports(sources[name], parts if is_package else parts[:-1]):
            _add_module(imported, sources)


def _imports(source: bytes, package: list[str]) -> Iterator[str]:
    """Yield the name of everything that a module of `package` imports and that may be a module."""
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):  # Importing it will report this.
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parent = package[: len(package) + 1 - node.level] if node.level else []
            if node.module:
                parent = [*parent, node.module]
            yield ".".join(parent)
            yield from (".".join([*parent, alias.name]) for alias in node.names)
