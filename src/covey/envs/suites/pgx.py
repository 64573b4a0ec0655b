"""`pgx:NAME`: Pgx's board and card games (Koyamada et al. 2023)."""

from typing import Any

import pgx

from covey.core.errors import InputError
from covey.envs.options import Options, match
from covey.envs.suites.pgx_any import Pgx


def names() -> list[str]:
    """List Pgx's games, except MinAtar, which gymnax has, and bridge, which needs a download."""
    return [name for name in pgx.available_envs() if not name.startswith(("minatar", "bridge"))]


def make(name: str, options: dict[str, Any]) -> Pgx:
    Options.parse(options)  # These games have no options, so this refuses any.
    try:
        return Pgx(pgx.make(match(name, names(), "env.id")))
    except ImportError as error:
        raise InputError(f"env.id: Pgx cannot make '{name}' ({error}).") from error
