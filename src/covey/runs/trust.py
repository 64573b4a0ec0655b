"""The one place that decides whether the code that a stored run names may be run.

A config.yaml can name any function, so opening someone else's run could run any code. covey's
algorithms and registered environments are always allowed. So is any code that this user has trained
with or has trusted once. An empty file in the user's state folder, called a mark, records each.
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
    """Raise an error unless `reference`, from the `stored` settings in `folder`, may be run."""
    if _is_part_of_covey(reference) or _is_registered(reference):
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
    """Return whether this user has trained with or trusted a module from the folder."""
    return os.path.exists(_mark("folder", str(folder.resolve())))


def _is_missing(package: str) -> bool:
    """Return whether a package is absent, even from the current folder, which --trust adds."""
    if not package.isidentifier():
        return True
    if sys.modules.get(package) or PathFinder.find_spec(package, [os.getcwd()]):
        return False
    return importlib.util.find_spec(package) is None


def _is_part_of_covey(reference: str) -> bool:
    """Return whether covey defines the name. A name that covey only imports does not count."""
    prefix, module, _ = Reference.of(reference)
    if prefix != "py" or not _COVEYS_MODULES.fullmatch(module):
        return False
    defined_in = getattr(load_factory(reference, "config.yaml"), "__module__", "")
    return _COVEYS_MODULES.fullmatch(defined_in or "") is not None


def _is_registered(reference: str) -> bool:
    """Return whether an environment's id imports nothing, or only a known, installed suite."""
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
    """Return the mark for the name, the module's path and the options. The module may be edited."""
    return _mark("trained", *_describe_call(reference, stored))


def _trusted_mark(reference: str, stored: JsonDict) -> Path:
    """Return a mark that also covers the source of the module and the user's modules it imports."""
    sources = sorted(user_sources(reference).items())
    return _mark("trusted", *_describe_call(reference, stored), sources)


def _describe_call(reference: str, stored: JsonDict) -> tuple[str, str, list[tuple[str, str]]]:
    """Return the name, where its module is, and every option that the run passes to code."""
    options = {
        name: repr(read_unquoted(value))
        for name, value in flatten(stored).items()
        if any(part.endswith("options") for part in name.split("."))
    }
    module = Reference.of(reference).module
    path = None if module == "__main__" else locate(module)  # __main__ is whichever script runs.
    return reference, str(path), sorted(options.items())


def _mark(*identity: Any) -> Path:
    """Return the path of the empty file whose existence records `identity`."""
    digest = hashlib.sha256(ascii(identity).encode()).hexdigest()
    state = os.environ.get("XDG_STATE_HOME") or platformdirs.user_state_dir()
    return Path(state, "covey", "trusted", digest)


def _write(mark: Path, reference: str) -> None:
    """Create the mark, and a mark for the folder that the module is imported from."""
    marks = [mark]
    file = locate(Reference.of(reference).module.partition(".")[0])
    if file is not None:
        folder = file.parents[1] if file.name == "__init__.py" else file.parent
        marks.append(_mark("folder", str(folder)))
    with suppress(OSError):  # With no state folder, the user has to give --trust each time.
        mark.parent.mkdir(parents=True, exist_ok=True)
        for path in marks:
            path.touch()
