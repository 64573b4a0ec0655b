"""Pictures of JAX environments: their own, or covey's of the built-in and adapted ones."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from PIL import Image, ImageDraw

from covey.core.errors import UndrawableError, drawing
from covey.envs.spread import TOUCHING
from covey.envs.wrappers import Wrapper

SIZE = 320
"""The width of a picture, in pixels."""

_FINE = 2  # Pictures are drawn this much larger and then reduced, to smooth their edges.
_GREY, _DARK, _BOX = "#dddddd", "#444444", "#ffe9a8"
_COLOURS = (
    *("#1f77b4", "#e6730d", "#2ca02c", "#d62728", "#9467bd"),
    *("#8c564b", "#e377c2", "#7f7f7f", "#a5a61e", "#17becf"),
)


class Canvas:
    """A white picture of the region between two corners, given as (x, y) in the task's units."""

    def __init__(self, top_left: Any, bottom_right: Any) -> None:
        self._origin, span = np.array(top_left), np.subtract(bottom_right, top_left)
        self._scale = _FINE * SIZE / abs(span[0]) * np.sign(span)
        self.image = Image.new("RGB", tuple(round(n) for n in span * self._scale), "white")
        self._draw = ImageDraw.Draw(self.image)

    def disc(self, centre: Any, radius: float, colour: Any, label: Any = "") -> None:
        self._draw.ellipse(self._box(centre, radius), colour)
        self.text(centre, label, radius, "white")

    def square(self, centre: Any, radius: float, colour: Any, label: Any = "") -> None:
        self._draw.rectangle(self._box(centre, radius), colour)
        self.text(centre, label, radius, "white")

    def line(self, start: Any, end: Any, colour: Any) -> None:
        self._draw.line([*self._at(start), *self._at(end)], colour, 3 * _FINE)

    def text(self, centre: Any, text: Any, height: float, colour: Any = _DARK) -> None:
        size = max(1.0, 1.2 * height * abs(self._scale[0]))
        self._draw.text(tuple(self._at(centre)), str(text), colour, anchor="mm", font_size=size)

    def _at(self, point: Any) -> Any:
        return (np.asarray(point) - self._origin) * self._scale

    def _box(self, centre: Any, radius: float) -> list[float]:
        reach = float(radius) * abs(self._scale[0])
        return [*(self._at(centre) - reach), *(self._at(centre) + reach)]


def picture(env: Any, state: Any, actions: Any) -> Any:
    """A picture of a state, given the actions that led to it."""
    while getattr(type(env), "render", None) is Wrapper.render:
        env, state = env.env, env.unwrap(state)
    if hasattr(env, "render"):
        with drawing():
            return env.render(state)
    # By name, since a suite's classes cannot be imported without its package.
    own = [kind for kind in type(env).__mro__ if kind.__module__.startswith("covey.")]
    for kind in [*own, type(getattr(env, "env", None))] if own else []:
        if kind.__name__ in _SCENES:
            return _SCENES[kind.__name__](env, state, actions).image.reduce(_FINE)
    raise UndrawableError(
        f"{type(env).__name__} cannot be drawn. An environment of your own can, "
        "if you give it a method render(state) that returns an RGB array."
    )


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def _plane(points: Any) -> Canvas:
    """A square about the origin, wide enough to show all the points."""
    reach = max(1.3, float(np.abs(points).max()) + 0.2)
    return Canvas((-reach, reach), (reach, -reach))


def _board(rows: int, columns: int, *, upward: bool = False) -> Canvas:
    """A grid whose cell (row, column) is centred on (x, y) = (column, row)."""
    top, bottom = (rows - 0.5, -0.5) if upward else (-0.5, rows - 0.5)
    canvas = Canvas((-0.5, top), (columns - 0.5, bottom))
    for cell in np.ndindex(columns, rows):
        canvas.square(cell, 0.46, "#f4f4f4")
    return canvas


def _spread(env: Any, state: Any, actions: Any) -> Canvas:
    canvas = _plane(state.position)
    for agent, position in enumerate(state.position):
        canvas.disc(position, TOUCHING / 2, _colour(agent))
    for landmark in state.landmarks:
        canvas.disc(landmark, 0.05, _DARK)
    return canvas


def _lever(env: Any, state: Any, actions: Any) -> Canvas:
    """The levers with their payoffs, between each agent's views of them and its pull."""
    canvas = _board(3, len(state.payoffs))
    for lever, payoff in enumerate(state.payoffs):
        canvas.square((lever, 1), 0.46, _BOX)
        canvas.text((lever, 1), f"{payoff:.1f}", 0.28)
        for agent, view in enumerate(state.views[:, lever]):
            if pulled := state.time > 0 and state.levers[agent, actions[agent]] == lever:
                canvas.disc((lever, 2 * agent), 0.4, _colour(agent))
            canvas.text(
                (lever, 2 * agent), f"{view:.1f}", 0.2, "white" if pulled else _colour(agent)
            )
    return canvas


def _cee(env: Any, state: Any, actions: Any) -> Canvas:
    key = (env.key_cell or (env.width - 1, env.height - 1), "key")
    signs = (key, (env.safe, "safe"))
    return _walk(env, state, state.boxes, signs, np.where(state.has_key, "k", ""))


def _syncsight(env: Any, state: Any, actions: Any) -> Canvas:
    return _walk(env, state, enumerate(state.rows))


def _walk(env: Any, state: Any, boxes: Any, signs: Any = (), badges: Any = ("", "")) -> Canvas:
    """Two agents side by side in their cells. A cell can hold both a box's payoff and a sign."""
    canvas = _board(env.height, env.width, upward=True)
    for cell, _ in signs:
        canvas.square(cell, 0.46, "#cfe8cf")
    for cell, payoff in zip(boxes, state.payoffs, strict=True):
        canvas.square(cell, 0.46, _BOX)
        canvas.text(np.add(cell, (0, 0.28)), f"{payoff:.1f}", 0.26)
    for cell, sign in signs:
        canvas.text(cell, sign, 0.22, _COLOURS[2])
    for agent, cell in enumerate(state.walk.cells):
        canvas.disc(np.add(cell, (0.44 * agent - 0.22, -0.28)), 0.17, _colour(agent), badges[agent])
    return canvas


def _particles(env: Any, state: Any, actions: Any) -> Canvas:
    """Larger bodies lie underneath. An agent that speaks shows its word as a letter."""
    world, canvas = env.env, _plane(state.p_pos)
    words = {i: chr(ord("A") + word.argmax()) for i, word in enumerate(state.c) if word.any()}
    radii = np.asarray(world.rad)
    for i in np.argsort(-radii, kind="stable"):
        colour = world.colour[i] if i < len(world.colour) else (64, 64, 64)
        canvas.disc(state.p_pos[i], radii[i], tuple(map(int, colour)))
        canvas.text(state.p_pos[i] + (0, radii[i] + 0.08), words.get(i, ""), 0.11)
    return canvas


def _battle(env: Any, state: Any, actions: Any) -> Canvas:
    """Allies are blue and enemies orange, each under a bar for its health."""
    world, units = env.env, state.state
    canvas = Canvas((0, world.map_height), (world.map_width, 0))
    for i in np.flatnonzero(units.unit_alive):
        place, kind = units.unit_positions[i], units.unit_types[i]
        canvas.disc(place, 0.7, _colour(int(units.unit_teams[i])), world.unit_type_shorthands[kind])
        health = units.unit_health[i] / float(world.unit_type_health[kind])
        for share, colour in ((1, _GREY), (health, _COLOURS[2])):
            canvas.line(
                place + np.array([-0.7, 1]), place + np.array([1.4 * share - 0.7, 1]), colour
            )
    return canvas


def _foraging(env: Any, state: Any, actions: Any) -> Canvas:
    """Agents are discs and food is squares, each with its level."""
    canvas, food = _board(env.env.grid_size, env.env.grid_size), state.food_items
    for cell, level in zip(food.position[~food.eaten], food.level[~food.eaten], strict=True):
        canvas.square(cell[::-1], 0.35, _COLOURS[3], level)
    for cell, level in zip(state.agents.position, state.agents.level, strict=True):
        canvas.disc(cell[::-1], 0.4, _COLOURS[0], level)
    return canvas


def _warehouse(env: Any, state: Any, actions: Any) -> Canvas:
    """Requested shelves are green, and robots red while they carry one."""
    canvas, shelves = _board(*state.grid.shape[1:]), state.shelves
    for goal in np.asarray(env.env.goals):
        canvas.square(goal, 0.46, _DARK)
    for row, column, wanted in zip(*shelves.position, shelves.is_requested, strict=True):
        canvas.square((column, row), 0.42, _COLOURS[2] if wanted else "#b8c4dc")
    for row, column, facing, laden in zip(*jax.tree.leaves(state.agents), strict=True):
        canvas.disc((column, row), 0.33, _COLOURS[3 if laden else 1])
        nose = 0.33 * np.array([(0, -1), (1, 0), (0, 1), (-1, 0)][facing])
        canvas.line((column, row), np.add((column, row), nose), "black")
    return canvas


def _connector(env: Any, state: Any, actions: Any) -> Canvas:
    """Each agent's path is dots, its head a disc and its target a square."""
    canvas = _board(*state.grid.shape)
    for row, column in np.argwhere(state.grid):
        agent, part = divmod(int(state.grid[row, column]) - 1, 3)
        shape = canvas.square if part == 2 else canvas.disc
        shape((column, row), 0.4 if part else 0.18, _colour(agent))
    return canvas


_SCENES: dict[str, Callable[..., Canvas]] = {
    "Spread": _spread,
    "Lever": _lever,
    "Cee": _cee,
    "SyncSight": _syncsight,
    "Mpe": _particles,
    "Smax": _battle,
    "LevelBasedForaging": _foraging,
    "RobotWarehouse": _warehouse,
    "Connector": _connector,
}
