"""The parts of the running script on which one of its classes or functions depends."""

import ast
import copy
import inspect
import symtable
import sys
import textwrap
from collections.abc import Iterator

_DEFINITIONS = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef
_ASSIGNMENTS = ast.Assign | ast.AnnAssign | ast.AugAssign


def definitions_in_script(name: str) -> str:
    """Return the statements that define `name` and all that it uses, or "" if there are none.

    The rest of a script, such as the call that trains, changes from one run to the next.
    """
    main = sys.modules["__main__"]
    try:
        script = inspect.getsource(main)
        statements = list(_bindings(ast.parse(script), script.split("\n")))
    except (OSError, SyntaxError, TypeError):  # A notebook has no file.
        return _definition_alone(getattr(main, name, None))
    needed: set[str] = set()
    used = {name}
    while not used <= needed:
        needed |= used
        for names, statement, _ in statements:
            if names & needed:
                used |= set(_globals_used(symtable.symtable(ast.unparse(statement), "", "exec")))
    return "".join(f"{text}\n" for names, _, text in statements if names & needed)


def _definition_alone(value: object) -> str:
    try:
        return inspect.getsource(value)  # type: ignore[arg-type]
    except (OSError, TypeError):
        return ""


def _bindings(block: ast.AST, lines: list[str]) -> Iterator[tuple[set[str], ast.stmt, str]]:
    """Yield each statement that binds global names, with those names before it and its text after.

    An import is split into one statement for each name.
    """
    for node in ast.iter_child_nodes(block):
        if isinstance(node, _DEFINITIONS):
            first = min(part.lineno for part in (node, *node.decorator_list))
            yield {node.name}, node, textwrap.dedent("\n".join(lines[first - 1 : node.end_lineno]))
        elif isinstance(node, _ASSIGNMENTS):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            names = {
                x.id for target in targets for x in ast.walk(target) if isinstance(x, ast.Name)
            }
            yield names, node, ast.unparse(node)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                single = copy.copy(node)
                single.names = [alias]
                yield {alias.asname or alias.name.partition(".")[0]}, single, ast.unparse(single)
        else:
            yield from _bindings(node, lines)


def _globals_used(scope: symtable.SymbolTable) -> Iterator[str]:
    for symbol in scope.get_symbols():
        if symbol.is_global() and symbol.is_referenced():
            yield symbol.get_name()
    for inner in scope.get_children():
        yield from _globals_used(inner)
