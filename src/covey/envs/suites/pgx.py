"""`pgx:NAME`: Pgx's board and card games (Koyamada et al. 2023)."""

from typing import Any

import pgx

from covey.core.errors import InputError
from covey.envs.options import Options, match
from covey.envs.suites.pgx_any import Pgx


def names() -> list[str]:
    """Its MinAtar games are gymnax's too, and bridge needs a download."""
    return [x for x in pgx.available_envs() if not x.startswith(("minatar", "bridge"))]


def make(name: str, options: dict[str, Any]) -> Pgx:
    Options.parse(options)
    try:
        return Pgx(pgx.make(match(name, names(), "env.id")))
    except ImportError as error:
        raise InputError(f"env.id: Pgx cannot make '{name}' ({error}).") from error
