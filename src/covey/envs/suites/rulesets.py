"""The sources of XLand's rulesets: a download, the user, or covey's built-in toy benchmark."""

import pickle
import sys
from contextlib import redirect_stdout
from http.client import HTTPException
from itertools import combinations, product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from xminigrid import benchmarks
from xminigrid.core.constants import Colors, Tiles
from xminigrid.core.goals import MAX_GOAL_ENCODING_LEN, AgentHoldGoal, AgentNearGoal
from xminigrid.core.rules import MAX_RULE_ENCODING_LEN, AgentNearRule, EmptyRule
from xminigrid.types import RuleSet

from covey.core.errors import InputError
from covey.core.plugins import load_factory
from covey.envs.options import match
from covey.maths.batching import take

Rulesets = RuleSet
"""Many rulesets, stacked on a first axis."""


def from_benchmark(name: str) -> Rulesets:
    name = match(name, ["toy", *benchmarks.registered_benchmarks()], "env.options.benchmark")
    return toy() if name == "toy" else _as_rulesets(_download(name))


def from_user(source: Any) -> Rulesets:
    """Return the rulesets in a `RuleSet` or a `Benchmark`, or from a `py:MODULE:FACTORY`."""
    if isinstance(source, str):
        source = load_factory(source, "env.options.rulesets")()
    if not isinstance(source, RuleSet | benchmarks.Benchmark):
        raise InputError(
            "env.options.rulesets must be an xminigrid RuleSet or Benchmark, or py:MODULE:FACTORY "
            f"for a function that returns one. Found: {type(source).__name__}."
        )
    rulesets = _as_rulesets(source)
    count = len(rulesets.goal)
    if (
        count == 0
        or rulesets.goal.shape != (count, MAX_GOAL_ENCODING_LEN)
        or rulesets.rules.shape[::2] != (count, MAX_RULE_ENCODING_LEN)
        or rulesets.init_tiles.shape[::2] != (count, 2)
    ):
        raise InputError(
            f"env.options.rulesets needs at least one ruleset, each with a goal of shape "
            f"[{MAX_GOAL_ENCODING_LEN}], rules [n, {MAX_RULE_ENCODING_LEN}] and init_tiles [m, 2]."
        )
    return rulesets


def split(rulesets: Rulesets, held_out: float) -> tuple[Rulesets, Rulesets | None]:
    """Split rulesets into a training set and a held-out set, in the same way in every run."""
    count = len(rulesets.goal)
    if held_out == 0 or count == 1:
        return rulesets, None
    held_out_count = min(max(round(held_out * count), 1), count - 1)
    # Unlike a Generator, RandomState promises the same numbers in every version of NumPy.
    order = np.random.RandomState(0).permutation(count)
    return take(rulesets, order[held_out_count:]), take(rulesets, order[:held_out_count])


def toy() -> Rulesets:
    """Return 270 rulesets, each with two or three of six objects, of which one is the target.

    The goal is to hold the target, to walk up to it, or to walk up to it and hold the star that it
    turns into. Nothing shows which, so an agent must try, and remember for the next episode.
    """
    shapes = (Tiles.BALL, Tiles.SQUARE, Tiles.PYRAMID)
    colors = (Colors.RED, Colors.BLUE)
    objects = np.array(list(product(shapes, colors)), np.uint8)
    star = jnp.array([Tiles.STAR, Colors.YELLOW], jnp.uint8)

    def goals_and_rules(target: jax.Array) -> list[tuple[np.ndarray, np.ndarray]]:
        pairs = [
            (AgentHoldGoal(target), EmptyRule()),
            (AgentNearGoal(target), EmptyRule()),
            (AgentHoldGoal(star), AgentNearRule(target, star)),
        ]
        return [(np.asarray(goal.encode()), np.asarray(rule.encode())) for goal, rule in pairs]

    puzzles_by_target = [goals_and_rules(jnp.asarray(target)) for target in objects]
    rulesets = [
        (goal, rule[None], np.pad(objects[list(scene)], [(0, 3 - size), (0, 0)]))
        for size in (2, 3)
        for scene in combinations(range(len(objects)), size)
        for target in scene
        for goal, rule in puzzles_by_target[target]
    ]
    return RuleSet(*(jnp.asarray(np.stack(parts)) for parts in zip(*rulesets, strict=True)))


def _as_rulesets(source: Any) -> Rulesets:
    """Convert a single `RuleSet` or a `Benchmark` to rulesets stacked on a first axis."""
    if isinstance(source, RuleSet):
        return jax.tree.map(lambda part: jnp.asarray(part, jnp.uint8)[None], source)
    parts = source.goals, source.rules, source.init_tiles
    return RuleSet(*(jnp.asarray(part, jnp.uint8) for part in parts))


def _download(name: str) -> benchmarks.Benchmark:
    path = Path(benchmarks.DATA_PATH, benchmarks.NAME2HFFILENAME[name])
    cached = path.exists()
    try:
        with redirect_stdout(sys.stderr):
            return benchmarks.load_benchmark(name)
    except (OSError, EOFError, HTTPException, pickle.UnpicklingError) as error:
        if cached:
            raise InputError(
                f"env.options.benchmark: cannot read {path} ({error}). "
                "Delete the file to download it again."
            ) from error
        # Otherwise xminigrid would later mistake the partial download for the benchmark.
        if path.exists():
            path.unlink()
        raise InputError(
            f"env.options.benchmark: could not download '{name}' ({error}). Check the connection, "
            f"copy the file to {path} from another machine, or use env.options.benchmark=toy, "
            "which needs no download."
        ) from error
