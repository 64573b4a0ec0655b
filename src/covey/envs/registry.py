"""From an `env.id` to an environment."""

import re
from collections.abc import Callable, Mapping
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from covey.core.errors import InputError, suggest
from covey.core.plugins import call_with_options, import_extra, load_factory
from covey.core.settings import explain
from covey.envs import spread
from covey.envs.games import cee, lever, syncsight
from covey.envs.host.env import HOST_SUITES, HostConfig, is_host, open_factory, open_named
from covey.envs.protocol import Env

BUILT_IN: dict[str, Callable[..., Env]] = {
    "spread": spread.make,
    "lever": lever.make,
    "cee": cee.make,
    "syncsight": syncsight.make,
}
SUITES = {"jaxmarl": "jaxmarl", "smax": "jaxmarl", "jumanji": "jumanji", "xland": "xland"}
"""Each suite, and the extra that installs it."""
SUITES |= HOST_SUITES


def make_env(
    env_id: str, options: Mapping[str, Any] | None = None, host: HostConfig | None = None
) -> Env:
    """Build the environment named by a built-in's name, `SUITE:NAME` or `py:MODULE:FACTORY`."""
    prefix, _, name = env_id.partition(":")
    prefix, options, host = prefix.lower(), dict(options or {}), host or HostConfig()
    if prefix in HOST_SUITES:
        return open_named(prefix, name, options, host)
    if prefix in SUITES:
        suite = import_extra(f"covey.envs.suites.{prefix}", SUITES[prefix], f"env.id: {env_id}")
        return suite.make(name, options)
    if prefix == "py":
        factory = load_factory(env_id, "env.id")
    elif prefix in BUILT_IN and not name:
        factory = BUILT_IN[prefix]
    elif re.fullmatch(r"[^:]+-v\d+", name) and not get_close_matches(prefix, SUITES, cutoff=0.75):
        raise InputError(f"env.id: unknown environment '{env_id}'. Did you mean 'gym:{env_id}'?")
    else:
        suites = (f"{suite}:{name or 'NAME'}" for suite in SUITES)
        known = [*BUILT_IN, *suites, f"py:{name or 'MODULE:FACTORY'}"]
        raise InputError(f"env.id: unknown environment '{env_id}'. {suggest(env_id, known)}")
    return from_factory(factory, options, host)


def from_factory(factory: Callable[..., Any], options: Mapping[str, Any], host: HostConfig) -> Env:
    """What `factory` makes. If that is a PettingZoo or Gymnasium environment, workers make more."""
    try:
        env = call_with_options(factory, options, "env.options")
    except ValidationError as error:
        raise InputError(explain(error, prefix="env.options.")) from error
    except TypeError as error:  # PettingZoo's factories take any name, and pass it on.
        for name in options:
            if f"unexpected keyword argument '{name}'" in str(error):
                raise InputError(f"env.options.{name}: unknown option ({error}).") from error
        raise
    if not is_host(env):
        return env
    env.close()
    return open_factory(factory, options, host)
