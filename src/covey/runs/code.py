"""Finds the code that a run's settings name, and reads its source without running it."""

import ast
import copy
import importlib.util
import inspect
import re
import symtable
import sys
import textwrap
from collections.abc import Iterator
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from pathlib import Path, PurePath
from typing import Any, NamedTuple

from covey.core.plugins import is_installed
from covey.core.settings import Settings

SourceFiles = dict[str, bytes]
"""The contents of Python files, by their paths from the folder that they are imported from."""

_first_read: dict[int, tuple[ModuleSpec, bytes]] = {}
"""Each imported module's source, by the id of its spec. Holding the spec keeps that id unique."""
_REFERENCE = re.compile(r"(?i:(pettingzoo)):([^:]+)|(?i:(py|gym)):([^:]*):(.*)", re.S)
_PETTINGZOO_NAMESPACES = {
    "atari": "pettingzoo",
    "butterfly": "pettingzoo",
    "classic": "pettingzoo",
    "mpe": "mpe2",
    "sisl": "pettingzoo",
}
"""The package that is imported for each namespace of PettingZoo's ids."""


class Reference(NamedTuple):
    """The parts of py:MODULE:NAME, gym:MODULE:ID, pettingzoo:MODULE or pettingzoo:NAMESPACE/ID.

    `module` is the module that using the reference would import.
    """

    prefix: str
    module: str
    name: str

    @staticmethod
    def of(text: str) -> "Reference":
        match: Any = _REFERENCE.fullmatch(text)
        is_pettingzoo, task, prefix, module, name = match.groups()
        if not is_pettingzoo:
            return Reference(prefix.lower(), module, name)
        # The name of one of PettingZoo's modules is read as an id, and is not imported.
        task = re.sub(r"^pettingzoo\.(\w+)\.(\w+)_(v\d+)$", r"\1/\2-\3", task)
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
    """Return the user's modules that the settings name, or that those modules import."""
    sources: SourceFiles = {}
    for reference in map(Reference.of, sorted(references(settings))):
        if reference.module == "__main__":
            _add_script(reference.name.partition(".")[0], sources)
        else:
            _add_module(reference.module, sources)
    return sources


def sources_in_use(settings: Any) -> SourceFiles:
    """Return `user_sources`, with each imported module as this function first read it.

    A module that is edited later keeps running its old code until it is reloaded.
    """
    sources = user_sources(settings)
    for name, content in sources.items():
        module = name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        spec = getattr(sys.modules.get(module), "__spec__", None)
        if spec is not None:  # A reload gives the module a new spec.
            _, sources[name] = _first_read.setdefault(id(spec), (spec, content))
    return sources


def changed_files(kept: SourceFiles, present: SourceFiles) -> list[str]:
    """Return the names of the files that are in both collections and whose lines differ."""
    shared = sorted(kept.keys() & present.keys())
    return [name for name in shared if kept[name].splitlines() != present[name].splitlines()]


def _add_script(name: str, sources: SourceFiles) -> None:
    """Add the running script's definition of `name`, and the user's modules that it imports."""
    if source := _definitions_in_script(name).encode():
        sources[f"__main__/{name}.py"] = source
        for imported in _imports(source, []):
            _add_module(imported, sources)


def _add_module(module: str, sources: SourceFiles) -> None:
    """Add a module, its packages and its imports to `sources`, unless they are installed."""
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
    except (SyntaxError, ValueError):  # Importing the module will report the error.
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


_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_ASSIGNMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign


class _Binding(NamedTuple):
    """A statement of a script that binds the global `names`, and its source `text`."""

    names: set[str]
    statement: ast.stmt
    text: str


def _definitions_in_script(name: str) -> str:
    """Return the statements that define `name` and all that it uses, or "" if there are none.

    The rest of a script, such as the call that trains, changes from one run to the next.
    """
    main = sys.modules["__main__"]
    try:
        script = inspect.getsource(main)
        bindings = list(_bindings(ast.parse(script), script.split("\n")))
    except (OSError, SyntaxError, TypeError):  # A notebook has no file.
        return _definition_alone(getattr(main, name, None))
    needed: set[str] = set()
    used = {name}
    while not used <= needed:
        needed |= used
        for binding in bindings:
            if binding.names & needed:
                scope = symtable.symtable(ast.unparse(binding.statement), "", "exec")
                used |= set(_globals_used(scope))
    return "".join(f"{binding.text}\n" for binding in bindings if binding.names & needed)


def _definition_alone(value: object) -> str:
    try:
        return inspect.getsource(value)  # type: ignore[arg-type]
    except (OSError, TypeError):
        return ""


def _bindings(block: ast.AST, lines: list[str]) -> Iterator[_Binding]:
    """Yield each statement that binds global names. An import is split into one for each name."""
    for node in ast.iter_child_nodes(block):
        if isinstance(node, _DEFINITIONS):
            first_line = min(part.lineno for part in (node, *node.decorator_list))
            text = textwrap.dedent("\n".join(lines[first_line - 1 : node.end_lineno]))
            yield _Binding({node.name}, node, text)
        elif isinstance(node, _ASSIGNMENTS):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            parts = [part for target in targets for part in ast.walk(target)]
            names = {part.id for part in parts if isinstance(part, ast.Name)}
            yield _Binding(names, node, ast.unparse(node))
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                name = alias.asname or alias.name.partition(".")[0]
                yield _Binding({name}, single, ast.unparse(single))
        else:  # A block such as `if` or `try` can hold global statements too.
            yield from _bindings(node, lines)


def _globals_used(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals_used(inner)
