"""A cross-play result as a picture."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np
from jaxtyping import Bool

from covey.core.outputs import encode, write
from covey.core.settings import JsonDict

_LEGIBLE = 16  # With more rows or columns than this, cells have no room for their numbers.


def draw_heatmap(result: JsonDict, path: Path) -> None:
    """One panel for each setting of the grid, all on one scale of colour."""
    from matplotlib.figure import Figure  # Slow to import.

    tests, held_out = result["grid"], bool(result["partners"])
    matrices = np.array([test["matrix"] for test in tests])
    names = short_names(result["entries"] + result["partners"])
    rows, columns = names[: matrices.shape[1]], names[-matrices.shape[2] :]
    across = len(tests) if len(tests) <= 3 else math.ceil(math.sqrt(len(tests)))
    down = math.ceil(len(tests) / across)
    height, width = np.clip(0.45 * np.array(matrices.shape[1:]), (1.5, 3), 9)
    margin = 0.07 * max(map(len, names))

    size = (across * (width + 0.3) + 1.4 + margin, down * (height + 1 + margin) + 0.3)
    figure = Figure(figsize=size, layout="constrained")
    panels = [figure.add_subplot(down, across, i + 1) for i in range(len(tests))]
    for i, (axes, test, matrix) in enumerate(zip(panels, tests, matrices, strict=True)):
        image = axes.imshow(matrix, vmin=matrices.min(), vmax=matrices.max(), aspect="auto")
        _annotate(axes, image, matrix, marked_pairs(result))
        style: dict[str, Any] = {"fontsize": 8, "parse_math": False}
        axes.set_xticks(
            range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor", **style
        )
        axes.set_yticks(range(len(rows)), rows, **style)
        axes.tick_params(labelleft=i % across == 0, length=0)
        axes.set_title(_title(test), fontsize=9, parse_math=False)
    labels = "seat 0", "partner", "team return of an episode"
    row, column, scale = ("player", "opponent", "score: a win is 1") if "elo" in result else labels
    figure.supylabel(row, fontsize=10)
    if held_out:
        column = f"held-out {column}"
    if marked_pairs(result).any():
        column += " (* not a stranger)"
    figure.supxlabel(column, fontsize=10)
    figure.colorbar(image, ax=panels, label=scale)
    write(path, encode(figure, path.suffix))


def marked_pairs(result: JsonDict) -> Bool[np.ndarray, "row column"]:
    """Return the pairs of different entries that are not strangers."""
    related = np.array(result["related"])
    return related if result["partners"] else related & ~np.eye(len(related), dtype=bool)


def cell_text(value: float, marked: bool) -> str:
    return f"*{three_digits(value)}" if marked else three_digits(value)


def short_names(entries: list[str]) -> list[str]:
    """Entries without the folders that all of them lie in."""
    paths = [os.path.abspath(entry) for entry in entries]
    try:
        shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    except ValueError:  # They are on different drives.
        return paths
    return [os.path.relpath(path, shared) for path in paths]


def describe_settings(settings: JsonDict) -> list[str]:
    return [f"{name}={json.dumps(value)}" for name, value in settings.items()]


def three_digits(value: float) -> str:
    """Three significant figures, but whole numbers are never cut short."""
    return f"{value:.0f}" if abs(value) >= 100 else f"{round(value, 3) + 0.0:.3g}"


def _title(test: JsonDict) -> str:
    named = {"self-play": test.get("self_play"), "cross-play": test.get("cross_play")}
    scores = ", ".join(f"{name} {three_digits(x)}" for name, x in named.items() if x is not None)
    return "\n".join([*(describe_settings(test["settings"]) or [test["env"]["id"]]), scores])


def _annotate(axes: Any, image: Any, matrix: np.ndarray, marked: np.ndarray) -> None:
    if max(matrix.shape) <= _LEGIBLE:
        for (row, column), value in np.ndenumerate(matrix):
            colour = "black" if image.norm(value) > 0.5 else "white"
            text = cell_text(value, bool(marked[row, column]))
            axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
