"""The one place that decides whether the code that a stored run names may be run.

covey's own names and registered environments may. So may whatever this user has trained with, or
has trusted once. An empty file in the user's state folder records each of those.
"""

import hashlib
import importlib.util
import os
import re
import sys
from contextlib import suppress
from importlib.machinery import PathFinder
from pathlib import Path
from typing import Any

import platformdirs

from covey.core.errors import UntrustedError
from covey.core.plugins import is_installed, load_factory
from covey.core.settings import JsonDict, flatten
from covey.core.unquoted import read_unquoted
from covey.runs.code import Reference, locate, references, user_sources

_COVEYS_MODULES = re.compile(r"covey\.(envs\.(spread|games\.\w+)|algorithms(\.\w+)+|extend)")
_ENVIRONMENT_PACKAGES = re.compile(
    r"(ale_py|gymnasium|lbforaging|magent2|minigrid|mpe2|pettingzoo|popgym|rware)([\w.]*_v\d+)?"
)
"""The packages that register the environments in covey's manual, and their tasks' modules."""


def check_trusted(reference: str, stored: JsonDict, folder: Path) -> None:
    """Refuse a name in the `stored` settings of the run in `folder`, unless it may be run."""
    if _is_coveys_own(reference) or _is_registered(reference):
        return
    if _trained_mark(reference, stored).exists() or _trusted_mark(reference, stored).exists():
        return
    module = Reference.of(reference).module.partition(".")[0]
    if _is_missing(module):
        raise UntrustedError(
            f"{folder} names {reference}, but covey cannot import '{module}'. Install it, or run "
            "from the folder that holds it."
        )
    raise UntrustedError(
        f"{folder} names {reference}, which you have not trained with or trusted, so it was not "
        "run. If you trust the run's author to run code on this machine, give --trust once, or "
        "trust=True from Python."
    )


def remember_trained(stored: JsonDict) -> None:
    """Record that this user trains with the code that these settings name."""
    for reference in references(stored):
        _write(_trained_mark(reference, stored), reference)


def remember_trusted(reference: str, stored: JsonDict) -> None:
    """Record that this user trusts the code, for as long as it is unchanged."""
    _write(_trusted_mark(reference, stored), reference)


def holds_trusted_code(folder: Path) -> bool:
    """Whether this user has trained with or trusted a module that is imported from the folder."""
    return os.path.exists(_mark("folder", str(folder.resolve())))


def _is_missing(package: str) -> bool:
    """The current folder is searched too, as the command would search it once it is trusted."""
    if not package.isidentifier():
        return True
    if sys.modules.get(package) or PathFinder.find_spec(package, [os.getcwd()]):
        return False
    return importlib.util.find_spec(package) is None


def _is_coveys_own(reference: str) -> bool:
    """A name that one of covey's modules only imports, such as `np`, is not covey's own."""
    prefix, module, _ = Reference.of(reference)
    if prefix != "py" or not _COVEYS_MODULES.fullmatch(module):
        return False
    home = getattr(load_factory(reference, "config.yaml"), "__module__", "")
    return _COVEYS_MODULES.fullmatch(home or "") is not None


def _is_registered(reference: str) -> bool:
    """Whether it is an id that needs no import, or only that of an installed suite."""
    prefix, module, name = Reference.of(reference)
    if prefix == "py" or (prefix == "gym" and ":" in name):
        return False
    if prefix == "pettingzoo" and not name and re.fullmatch(r"\w+-v\d+", module):
        return True
    if not _ENVIRONMENT_PACKAGES.fullmatch(module):
        return False
    package = module.partition(".")[0]
    if importlib.util.find_spec(package) is None:  # The import will say what to install.
        return True
    file = locate(package)
    return file is not None and is_installed(file)


def _trained_mark(reference: str, stored: JsonDict) -> Path:
    """It stands for the name, the module's place and the options. The user may edit the module."""
    return _mark("trained", *_call(reference, stored))


def _trusted_mark(reference: str, stored: JsonDict) -> Path:
    """It also stands for the content of the module, and of those beside it that it imports."""
    return _mark("trusted", *_call(reference, stored), sorted(user_sources(reference).items()))


def _call(reference: str, stored: JsonDict) -> tuple[str, str, list[tuple[str, str]]]:
    """Return the name, where its module is, and every option that the run passes to code."""
    options = {
        name: repr(read_unquoted(value))
        for name, value in flatten(stored).items()
        if any(part.endswith("options") for part in name.split("."))
    }
    module = Reference.of(reference).module
    place = None if module == "__main__" else locate(module)  # That is whatever is running.
    return reference, str(place), sorted(options.items())


def _mark(*facts: Any) -> Path:
    digest = hashlib.sha256(ascii(facts).encode()).hexdigest()
    state = os.environ.get("XDG_STATE_HOME") or platformdirs.user_state_dir()
    return Path(state, "covey", "trusted", digest)


def _write(mark: Path, reference: str) -> None:
    marks = [mark]
    file = locate(Reference.of(reference).module.partition(".")[0])
    if file is not None:
        folder = file.parents[1] if file.name == "__init__.py" else file.parent
        marks.append(_mark("folder", str(folder)))
    with suppress(OSError):  # With no state folder, the user has to give --trust each time.
        mark.parent.mkdir(parents=True, exist_ok=True)
        for each in marks:
            each.touch()
