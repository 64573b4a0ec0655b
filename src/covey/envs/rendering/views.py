"""A picture of what the agents observe and do, for environments that cannot be drawn."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Shaped, UInt8
from PIL import Image, ImageDraw

from covey.core import spec as specs
from covey.core.step import Observation
from covey.envs.rendering.scenes import SIZE

MAX_AGENTS_SHOWN = 6
_LABEL_HEIGHT = 18
_GAP = 6


def observations_picture(
    spec: specs.EnvSpec, observation: Observation, actions: Shaped[ArrayLike, "agent ..."]
) -> UInt8[np.ndarray, "height width 3"]:
    """Draw a row for each of the first agents: its last action, and a tile per observed part."""
    layouts = jax.tree.leaves(spec.observation)
    parts = jax.tree.leaves(observation)
    agents_shown = min(spec.agents, MAX_AGENTS_SHOWN)
    width = (SIZE - _GAP) // len(parts) - _GAP
    max_size = (width, min(width, 2 * SIZE // (agents_shown + 1)))
    rows = [
        [
            _tile(layout, np.asarray(part[agent]), max_size)
            for layout, part in zip(layouts, parts, strict=True)
        ]
        for agent in range(agents_shown)
    ]
    height = _LABEL_HEIGHT + max(tile.height for tile in rows[0]) + _GAP
    image = Image.new("RGB", (SIZE, agents_shown * height), "white")
    for agent, tiles in enumerate(rows):
        action = " ".join(f"{number:.3g}" for number in np.asarray(actions)[agent].flat)
        label = f"agent {agent}, after action {action}"
        ImageDraw.Draw(image).text((_GAP, agent * height + 2), label, "#222222", font_size=12)
        for column, tile in enumerate(tiles):
            image.paste(tile, (_GAP + column * (width + _GAP), agent * height + _LABEL_HEIGHT))
    return np.asarray(image)


def _tile(
    layout: specs.ObservationSpec, part: np.ndarray, max_size: tuple[int, int]
) -> Image.Image:
    """Draw one part of one agent's observation, scaled to fit `max_size`."""
    if isinstance(layout, specs.Image):
        # Of a stack of frames, show the last: in colour if it is RGB, and otherwise in grey.
        pixels = part[..., -3:] if layout.channels % 3 == 0 else part[..., [-1] * 3]
    elif isinstance(layout, specs.Grid):  # Cells that hold equal values get the same colour.
        tints = np.random.default_rng(0).uniform(0.3, 2.5, (layout.channels, 3))
        pixels = 150 + 90 * np.cos(part @ tints)
    else:
        pixels = _heat_map(part / 128 if layout.dtype == "uint8" else part)
    tile = Image.fromarray(pixels.astype(np.uint8))
    zoom = min(max_size[0] / tile.width, max_size[1] / tile.height, 40)
    size: Any = tuple(max(1, int(zoom * side)) for side in tile.size)
    return tile.resize(size, Image.Resampling.NEAREST)


def _heat_map(numbers: np.ndarray) -> np.ndarray:
    """Colour positive numbers red and negative ones blue. A long vector wraps onto more rows."""
    if numbers.ndim == 1:
        columns = min(len(numbers), max(16, math.isqrt(len(numbers))))
        numbers = np.pad(numbers, (0, -len(numbers) % columns)).reshape(-1, columns)
    level = (numbers / (1 + np.abs(numbers)))[..., None]
    return 235 - np.abs(level) * np.where(level > 0, [40, 235, 235], [235, 150, 20])
