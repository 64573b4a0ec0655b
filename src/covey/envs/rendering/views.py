"""A picture of what the agents see and do, for environments that have none of their own."""

import math
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Shaped, UInt8
from PIL import Image, ImageDraw

from covey.core import spec as specs
from covey.core.step import Observation
from covey.envs.rendering.scenes import SIZE

MOST_AGENTS = 6
_TEXT, _GAP = 18, 6


def observations_picture(
    spec: specs.EnvSpec, observation: Observation, actions: Shaped[ArrayLike, "agent ..."]
) -> UInt8[np.ndarray, "height width 3"]:
    """For each of the first agents: its last action, and each part of what it sees."""
    layouts, parts = jax.tree.leaves(spec.observation), jax.tree.leaves(observation)
    width, shown = (SIZE - _GAP) // len(parts) - _GAP, min(spec.agents, MOST_AGENTS)
    room = width, min(width, 2 * SIZE // (shown + 1))
    rows = [
        [
            _tile(layout, np.asarray(part[agent]), room)
            for layout, part in zip(layouts, parts, strict=True)
        ]
        for agent in range(shown)
    ]
    height = _TEXT + max(tile.height for tile in rows[0]) + _GAP
    image = Image.new("RGB", (SIZE, shown * height), "white")
    for agent, tiles in enumerate(rows):
        label = f"agent {agent}, after action " + " ".join(
            f"{x:.3g}" for x in np.asarray(actions)[agent].flat
        )
        ImageDraw.Draw(image).text((_GAP, agent * height + 2), label, "#222222", font_size=12)
        for column, tile in enumerate(tiles):
            image.paste(tile, (_GAP + column * (width + _GAP), agent * height + _TEXT))
    return np.asarray(image)


def _tile(layout: specs.ObservationSpec, part: np.ndarray, room: tuple[int, int]) -> Image.Image:
    if isinstance(layout, specs.Image):
        pixels = part[..., -3:] if layout.channels % 3 == 0 else part[..., [-1] * 3]
    elif isinstance(layout, specs.Grid):  # Cells that hold the same get the same colour.
        tints = np.random.default_rng(0).uniform(0.3, 2.5, (layout.channels, 3))
        pixels = 150 + 90 * np.cos(part @ tints)
    else:
        pixels = _heat(part / 128 if layout.dtype == "uint8" else part)
    tile = Image.fromarray(pixels.astype(np.uint8))
    zoom = min(room[0] / tile.width, room[1] / tile.height, 40)
    size: Any = tuple(max(1, int(zoom * side)) for side in tile.size)
    return tile.resize(size, Image.Resampling.NEAREST)


def _heat(numbers: np.ndarray) -> np.ndarray:
    """Red above zero and blue below, deeper with size. A long vector runs on over several rows."""
    if numbers.ndim == 1:
        columns = min(len(numbers), max(16, math.isqrt(len(numbers))))
        numbers = np.pad(numbers, (0, -len(numbers) % columns)).reshape(-1, columns)
    level = (numbers / (1 + np.abs(numbers)))[..., None]
    return 235 - np.abs(level) * np.where(level > 0, [40, 235, 235], [235, 150, 20])
