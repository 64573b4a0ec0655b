"""What PettingZoo's Butterfly games need, for their pictures to be right and quick."""

from functools import partial
from typing import Any

import numpy as np
from jaxtyping import UInt8

DRAWN_ONLY_IF_RENDERED = "butterfly/cooperative_pong-v6", "butterfly/pistonball-v6"
"""Without a render mode, these show a still picture with no ball in it (PettingZoo 1.28)."""


def quickened(name: str, env: Any) -> Any:
    """Pistonball draws into an array, as its own copying of views takes half of each step."""
    if name == "butterfly/pistonball-v6" and (game := env.unwrapped).render_mode == "rgb_array":
        import pygame

        pixels = np.zeros((game.screen_height, game.screen_width, 3), np.uint8)
        game.screen = pygame.image.frombuffer(pixels.data, game.screen.get_size(), "RGB")
        game.observe, game.state = partial(_piston_view, game, pixels), pixels.copy
    return env


def _piston_view(
    game: Any, pixels: UInt8[np.ndarray, "row column 3"], agent: str
) -> UInt8[np.ndarray, "height width 3"]:
    height, width, _ = game.observation_space(agent).shape
    # A view starts one piston to the left of its own, which is as wide as the wall.
    top, left = game.wall_width, game.piston_width * game.agent_name_mapping[agent]
    return pixels[top : top + height, left : left + width].copy()
