"""What the JaxMARL adapters share: a quick import, and the passage from dictionaries to arrays."""

import importlib.util
import io
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from importlib.machinery import PathFinder
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray, Shaped

from covey.maths.choice import widened


def _put_off(name: str) -> None:
    """Leave a package's `__init__` unrun until one of the names that it defines is asked for."""
    if name in sys.modules:
        return
    if (spec := importlib.util.find_spec(name)) is None or spec.loader is None:
        raise ModuleNotFoundError(f"No module named '{name}'")
    package = sys.modules[name] = importlib.util.module_from_spec(spec)
    run, (parent, _, child) = spec.loader.exec_module, name.rpartition(".")
    if parent:
        setattr(sys.modules[parent], child, package)

    def complete(member: str) -> Any:
        if PathFinder.find_spec(member, package.__path__):
            return importlib.import_module(f"{name}.{member}")
        del package.__getattr__
        with _quietly():
            run(package)
        return getattr(package, member)

    vars(package)["__getattr__"] = complete


@contextmanager
def _quietly() -> Iterator[None]:
    """JaxMARL points both streams back at the original ones as it is imported, and then prints."""
    original = sys.__stdout__
    with redirect_stdout(io.StringIO()) as discard, redirect_stderr(sys.stderr):
        sys.__stdout__ = discard  # type: ignore[misc, assignment]
        try:
            yield
        finally:
            sys.__stdout__ = original  # type: ignore[misc]


# These two import every family of tasks, which takes several times as long as one does.
_put_off("jaxmarl")
_put_off("jaxmarl.environments")
jaxmarl = importlib.import_module("jaxmarl")


def advance(
    env: Any, key: PRNGKeyArray, state: Any, actions: Iterable[Array]
) -> tuple[dict[str, Array], Any, Float[Array, " agent"], Bool[Array, ""], dict[str, Any]]:
    """One step with no automatic reset: observations, state, rewards, whether it is over, info."""
    moves = dict(zip(env.agents, map(widened, actions), strict=True))
    observations, state, rewards, done, info = env.step_env(key, state, moves)
    return observations, state, stack(rewards, env.agents), done["__all__"], info


def stack(values: Mapping[str, Array], agents: Sequence[str]) -> Shaped[Array, "agent ..."]:
    """Put the agents' arrays on a first axis, padding shorter vectors with zeros."""
    rows = [jnp.asarray(values[agent]) for agent in agents]
    if rows[0].ndim == 1:
        size = max(len(row) for row in rows)
        rows = [jnp.pad(row, (0, size - len(row))) for row in rows]
    return jnp.stack(rows)
