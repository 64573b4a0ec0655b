"""Decides when the command may import modules from the current folder.

The folder may be an archive that came with a stranger's run. Libraries try to import optional
packages, so merely having it on the import path would run any file there with such a name.
"""

import os
import re
import sys
from pathlib import Path
from typing import Any

import typer.core

from covey.runs.trust import holds_trusted_code

_NAMES_A_MODULE = re.compile(r"\b(py:|pettingzoo:|gym:[^:=]+:)", re.I)
_TAKE_SETTINGS_FILES = ("train", "config", "study", "sweep")


class CommandGroup(typer.core.TyperGroup):
    """The `covey` command, which adds the current folder to the import path when that is safe."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if _may_name_code(args) or holds_trusted_code(Path.cwd()):
            sys.path.append(os.getcwd())
        return super().parse_args(ctx, args)


def _may_name_code(args: list[str]) -> bool:
    """Return whether the user names a module, passes a file of settings, or gives --trust."""
    if "--trust" in args or any(map(_NAMES_A_MODULE.search, args)):
        return True
    if not args or args[0] not in _TAKE_SETTINGS_FILES:
        return False
    paths = (os.path.expanduser(arg.removeprefix("--space=")) for arg in args[1:])
    return any(map(os.path.isfile, paths))
