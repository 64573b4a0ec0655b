"""The sources of XLand's rulesets: a download, the user, or covey's built-in benchmarks."""

import pickle
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from http.client import HTTPException
from itertools import combinations, product
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import UInt8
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
Puzzle = tuple[Any, Any]
"""A goal, and the one rule that goes with it."""

_SHAPES = (Tiles.BALL, Tiles.SQUARE, Tiles.PYRAMID)


def from_benchmark(name: str) -> Rulesets:
    name = match(name, [*BUILT_IN, *benchmarks.registered_benchmarks()], "env.options.benchmark")
    return BUILT_IN[name]() if name in BUILT_IN else _as_rulesets(_download(name))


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
    objects = np.array(list(product(_SHAPES, (Colors.RED, Colors.BLUE))), np.uint8)
    star = jnp.array([Tiles.STAR, Colors.YELLOW], jnp.uint8)

    def puzzles(target: jax.Array) -> list[Puzzle]:
        return [
            (AgentHoldGoal(target), EmptyRule()),
            (AgentNearGoal(target), EmptyRule()),
            (AgentHoldGoal(star), AgentNearRule(target, star)),
        ]

    scenes = [scene for size in (2, 3) for scene in combinations(range(len(objects)), size)]
    return _with_hidden_target(objects, scenes, puzzles)


def search() -> Rulesets:
    """Return 201 rulesets, each with four objects of different colours. The goal is to hold one.

    An agent holds one object at a time, so each wrong guess costs several steps. Remembering the
    target therefore gains more than in `toy`, where a short walk tests most of the guesses.

    The colours are the target in the ratio 4 : 3 : 2 : 1. If they were equally likely, noticing a
    colour would earn nothing until it was also remembered, and PPO would take far longer to begin.
    """
    colors = (Colors.RED, Colors.GREEN, Colors.BLUE, Colors.YELLOW)
    objects = np.array([(shape, color) for color in colors for shape in _SHAPES], np.uint8)
    scenes = list(product(*np.arange(len(objects)).reshape(len(colors), len(_SHAPES))))
    rulesets = _with_hidden_target(
        objects, scenes, lambda target: [(AgentHoldGoal(target), EmptyRule())]
    )
    scene, color = np.indices((len(scenes), len(colors)))
    return take(rulesets, np.flatnonzero(color <= scene % len(colors)))


BUILT_IN = {"toy": toy, "search": search}


def _with_hidden_target(
    objects: UInt8[np.ndarray, "object 2"],
    scenes: list[tuple[int, ...]],
    puzzles: Callable[[jax.Array], list[Puzzle]],
) -> Rulesets:
    """Return a ruleset for each scene, each target in it, and each puzzle about that target.

    A scene holds the indices of the objects that lie in the room.
    """
    encoded = [
        [(np.asarray(goal.encode()), np.asarray(rule.encode())) for goal, rule in puzzles(target)]
        for target in jnp.asarray(objects)
    ]
    most = max(map(len, scenes))
    rulesets = [
        (goal, rule[None], np.pad(objects[list(scene)], [(0, most - len(scene)), (0, 0)]))
        for scene in scenes
        for target in scene
        for goal, rule in encoded[target]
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
