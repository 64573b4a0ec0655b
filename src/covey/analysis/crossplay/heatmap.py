"""The result of cross-play as a picture, and the labels that its text summary uses too."""

import json
import math
import os
from pathlib import Path
from typing import Any

import numpy as np

from covey.analysis.crossplay.payoffs import Matrix
from covey.analysis.crossplay.relations import Related
from covey.core.outputs import encode, write
from covey.core.settings import JsonDict

_MAX_ANNOTATED_SIZE = 16
"""With more rows or columns than this, the cells have no room for their numbers."""
_CELL_INCHES = 0.45
_LETTER_INCHES = 0.07


def draw_heatmap(result: JsonDict, path: Path) -> None:
    """Draw a panel for each point of the grid. All the panels share one colour scale."""
    from matplotlib.figure import Figure  # Matplotlib is slow to import.

    points = result["grid"]
    matrices = np.array([point["matrix"] for point in points])
    marked = marked_pairs(result)
    names = short_names(result["entries"] + result["partners"])
    rows = names[: len(result["entries"])]
    columns = names[len(rows) :] or rows

    across = len(points) if len(points) <= 3 else math.ceil(math.sqrt(len(points)))
    down = math.ceil(len(points) / across)
    panel_height = np.clip(_CELL_INCHES * len(rows), 1.5, 9)
    panel_width = np.clip(_CELL_INCHES * len(columns), 3, 9)
    name_width = _LETTER_INCHES * max(map(len, names))
    width = across * (panel_width + 0.3) + 1.4 + name_width
    height = down * (panel_height + 1 + name_width) + 0.3
    figure = Figure(figsize=(width, height), layout="constrained")

    panels = [figure.add_subplot(down, across, index + 1) for index in range(len(points))]
    style: dict[str, Any] = {"fontsize": 8, "parse_math": False}
    for index, (axes, point, matrix) in enumerate(zip(panels, points, matrices, strict=True)):
        image = axes.imshow(matrix, vmin=matrices.min(), vmax=matrices.max(), aspect="auto")
        if max(matrix.shape) <= _MAX_ANNOTATED_SIZE:
            _annotate(axes, image, matrix, marked)
        axes.set_xticks(
            range(len(columns)), columns, rotation=45, ha="right", rotation_mode="anchor", **style
        )
        axes.set_yticks(range(len(rows)), rows, **style)
        axes.tick_params(labelleft=index % across == 0, length=0)
        axes.set_title(_panel_title(point), fontsize=9, parse_math=False)

    is_tournament = "elo" in result
    column_label = "opponent" if is_tournament else "partner"
    if result["partners"]:
        column_label = f"held-out {column_label}"
    if marked.any():
        column_label += " (* related)"
    figure.supylabel("player" if is_tournament else "seat 0", fontsize=10)
    figure.supxlabel(column_label, fontsize=10)
    scale_label = "score: a win is 1" if is_tournament else "team return of an episode"
    figure.colorbar(image, ax=panels, label=scale_label)
    write(path, encode(figure, path.suffix))


def marked_pairs(result: JsonDict) -> Related:
    """Return the cells that get a star: related pairs, except for a policy with itself."""
    related = np.array(result["related"])
    if result["partners"]:
        return related
    return related & ~np.eye(len(related), dtype=bool)


def cell_text(value: float, marked: bool) -> str:
    return f"*{three_digits(value)}" if marked else three_digits(value)


def short_names(references: list[str]) -> list[str]:
    """Return the policies' paths without the folders that all of them lie in."""
    paths = [os.path.abspath(reference) for reference in references]
    try:
        shared = os.path.commonpath([os.path.dirname(path) for path in paths])
    except ValueError:  # The paths are on different drives.
        return paths
    return [os.path.relpath(path, shared) for path in paths]


def describe_settings(settings: JsonDict) -> list[str]:
    return [f"{name}={json.dumps(value)}" for name, value in settings.items()]


def three_digits(value: float) -> str:
    """Return a number with three significant digits, or with all the digits before its point."""
    if abs(value) >= 100:
        return f"{value:.0f}"
    return f"{round(value, 3) + 0.0:.3g}"  # Adding 0.0 turns -0.0 into 0.0.


def _panel_title(point: JsonDict) -> str:
    heading = describe_settings(point["settings"]) or [point["env"]["id"]]
    scores = []
    for key, label in {"self_play": "self-play", "cross_play": "cross-play"}.items():
        if point.get(key) is not None:
            scores.append(f"{label} {three_digits(point[key])}")
    return "\n".join([*heading, ", ".join(scores)])


def _annotate(axes: Any, image: Any, matrix: Matrix, marked: Related) -> None:
    """Write each cell's value on it, in a colour that stands out from the cell's colour."""
    for (row, column), value in np.ndenumerate(matrix):
        colour = "black" if image.norm(value) > 0.5 else "white"
        text = cell_text(value, bool(marked[row, column]))
        axes.text(column, row, text, ha="center", va="center", color=colour, size=8)
