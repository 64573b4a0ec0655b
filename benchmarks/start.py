"""Start-up: whole short runs, and commands that train nothing. It is speed.py's `start` part."""

import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from processes import COVEY, HERE, ratio, timed
from turns import Contestant, race

HEADER = ["Command (covey / other)", "Seconds", "Ratio"]
SHORT = ["total_steps=10000", "eval.points=1", "eval.episodes=16"]
REPEATS = 3


def cold_and_warm(preset: str, source: dict[str, str]) -> list[float]:
    with tempfile.TemporaryDirectory() as folder:
        train = [*COVEY, "train", preset, *SHORT, "--out"]
        return [timed([*train, out], folder, **source)[0] for out in ("cold", "warm")]


def training(preset: str, sources: list[dict[str, str]]) -> list[list[float]]:
    """Return the seconds for a million steps, once started, with the axes [turn, checkout]."""
    command = [sys.executable, HERE / "time_covey.py", preset, "total_steps=1e8"]
    both = [Contestant(command, source) for source in sources]
    rates = race(both, turns=7)
    for contestant in both:
        contestant.finish()
    return [[1e6 / rate for rate in turn] for turn in zip(*rates, strict=True)]


def row(name: str, repeats: list[list[float]]) -> list[str]:
    """Return a row of the table. `repeats` holds seconds, with the axes [repeat, checkout]."""
    sides = list(zip(*repeats, strict=True))
    medians = " / ".join(f"{median(side):.2f}" for side in sides)
    return [name, medians, ratio(*sides) if sides[1:] else ""]


def start_up(other: Path | None) -> Iterator[list[str]]:
    """This checkout and the `other` take turns."""
    sources = [{}, {"PYTHONPATH": str(other)}] if other else [{}]
    with tempfile.TemporaryDirectory() as folder:
        for words, code in (("--help", 0), ("list", 0), ("train qmix algo.lr=-1", 2)):
            command = [*COVEY, *words.split()]
            repeats = [
                [timed(command, folder, code=code, **source)[0] for source in sources]
                for _ in range(REPEATS)
            ]
            yield row(f"`covey {words}`", repeats)
    for preset in ("qmix/spread", "mappo/smax-2s3z"):
        runs = [[cold_and_warm(preset, source) for source in sources] for _ in range(REPEATS)]
        for index, cache in enumerate(("cold", "warm")):
            yield row(f"`{preset}`, {cache}", [[both[index] for both in run] for run in runs])
        yield row(f"`{preset}`, 1M steps of training", training(preset, sources))
