"""The one place that decides whether code named in a stored run may be called.

Users' own code, environments' packages and Optax may. So may anything in a run that this user
trained. The rest needs `trust`: the standard library, other packages, and what came with the run.
"""

import hashlib
import importlib.metadata
import importlib.util
import os
import re
import sys
from contextlib import suppress
from functools import cache, partial
from importlib.machinery import PathFinder
from pathlib import Path
from site import getsitepackages, getusersitepackages
from typing import Any

import platformdirs

from covey.core.errors import UntrustedError
from covey.core.plugins import load_factory
from covey.core.settings import JsonDict, Settings, resolve

_INTERFACES = {
    "covey",
    "gym",
    "gymnasium",
    "gymnax",
    "jaxmarl",
    "jumanji",
    "pettingzoo",
    "pgx",
    "xminigrid",
}
"""A package that is one of these, or requires one, is taken for research code."""
_COVEYS_OWN = re.compile(
    r"covey\.(envs\.(spread|games\.\w+)|algorithms\.\w+|learning\.(ppo|q)|extend)"
)
_NAMING = re.compile(r"(?i:pettingzoo):([^:]+)|(?i:py|gym):([^:]+):(.+)", re.S)


def references(settings: Any) -> set[str]:
    """Every value that can name a module: py:MODULE:NAME, gym:MODULE:ID and pettingzoo:MODULE."""
    values = settings.model_dump() if isinstance(settings, Settings) else settings
    if isinstance(values, dict | list | tuple):
        return set().union(
            *map(references, values.values() if isinstance(values, dict) else values)
        )
    return {str(values)} if isinstance(values, str) and _NAMING.fullmatch(values) else set()


def vet(reference: str, stored: JsonDict, folder: Path) -> None:
    """Refuse, before it is called, what a stranger's run in `folder` may not name."""
    if not _mark(reference, stored).exists() and (what := _objection(reference, folder.resolve())):
        raise UntrustedError(
            f"{folder} names {reference}, which is {what}. It was not run. If you trust the run's "
            "author to run code on this machine, give --trust, or trust=True from Python."
        )


def remember(stored: JsonDict) -> None:
    """Note, outside the run's folder, that this user trains with these settings."""
    for reference in references(stored):
        with suppress(OSError):  # Then it is vetted as a stranger's would be.
            (mark := _mark(reference, stored)).parent.mkdir(parents=True, exist_ok=True)
            mark.touch()


def _mark(reference: str, stored: JsonDict) -> Path:
    """It stands for the name, the arguments that the run gives, and the module's content."""
    file = _locate(_split(reference)[0])
    options = stored["env"].get("options"), stored["algo"].get("optimiser_options")
    groups = (group.get("algo") or {} for group in (stored.get("groups") or {}).values())
    options += tuple(algo.get("optimiser_options") for algo in groups)  # type: ignore[assignment]
    content = file.read_bytes() if file and file.is_file() else b""
    digest = hashlib.sha256(ascii((reference, resolve(list(options)), content)).encode())
    return platformdirs.user_state_path("covey") / "trained" / digest.hexdigest()


def _split(reference: str) -> tuple[str, str | None]:
    """The module, and the name in it of what is called."""
    whole, module, name = _NAMING.fullmatch(reference).groups()  # type: ignore[union-attr]
    module = (whole or module).partition("/")[0]  # An id's namespace may be imported.
    return module, None if reference.lower().startswith("gym:") else name


def _objection(reference: str, folder: Path) -> str | None:
    module, name = _split(reference)
    if (
        (what := _unfit(module, folder, called=name is not None))
        or name is None
        or _locate(module) is None
    ):
        return what
    found = load_factory(reference, str(folder))
    while isinstance(found, partial):
        found = found.func
    home = getattr(found, "__module__", None) or type(getattr(found, "__self__", found)).__module__
    return (what := _unfit(home, folder)) and f"another name for {what}"


def _unfit(module: str, folder: Path, called: bool = True) -> str | None:
    top, file = module.partition(".")[0], _locate(module)
    if top == "covey":
        return None if _COVEYS_OWN.fullmatch(module) else "one of covey's inner parts"
    steps = (".".join(module.split(".")[:n]) for n in range(1, module.count(".") + 2))
    if any(x and x.is_relative_to(folder) for x in map(_locate, steps)):
        return "code that came inside the run's folder"
    if top in sys.stdlib_module_names and not (file and not _in_standard_library(file)):
        return "a part of Python's standard library"
    sites = [Path(site).resolve() for site in (*getsitepackages(), getusersitepackages())]
    if (
        (root := _locate(top))
        and any(map(root.is_relative_to, sites))
        and top not in (*_INTERFACES, "optax")
    ):
        owners = map(importlib.metadata.distribution, _owners().get(top, ()))
        if not all(_for_research(owner, called) for owner in owners):
            return f"a part of the general-purpose package {top}"
    return None


def _in_standard_library(file: Path) -> bool:
    return file.is_relative_to(Path(os.__file__).resolve().parent)


_owners = cache(importlib.metadata.packages_distributions)


def _for_research(package: importlib.metadata.Distribution, called: bool) -> bool:
    """Whether it builds on one of the interfaces, or was installed from the user's own source.

    To be only imported, as environments' packages are to register them, an optional need will do.
    """
    needs = {
        re.split(r"[^\w.-]", x)[0].lower()
        for x in package.requires or ()
        if not (called and "extra" in x)
    }
    own = package.read_text("direct_url.json") and "conda" not in (
        package.read_text("INSTALLER") or ""
    )
    return bool(own or needs & _INTERFACES)


def _locate(module: str) -> Path | None:
    """Where a module is, found without running it or its packages."""
    top, *rest = module.split(".")
    with suppress(ImportError, ValueError, KeyError):
        spec = importlib.util.find_spec(top)
        places = list(spec.submodule_search_locations or ()) if spec else []
        for name in rest:
            spec = PathFinder.find_spec(name, places)
            places = [str(Path(place, name)) for place in places]
        if spec and (spec.has_location or places):
            return Path(spec.origin if spec.has_location and spec.origin else places[0]).resolve()
    return None
