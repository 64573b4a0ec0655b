"""Pictures of the state of a JAX environment.

An environment can draw itself with a `render` method. Otherwise its `scene_name` chooses one of the
drawings here, which keeps drawing code out of the built-in tasks and the adapters.
"""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from PIL import Image, ImageDraw

from covey.core.errors import RenderError, reporting_render_errors
from covey.envs.kitchen import EMPTY_POT, FULL_POT, Tile
from covey.envs.other_play import OtherPlay
from covey.envs.spread import TOUCHING
from covey.envs.warehouse import HEADINGS
from covey.envs.wrappers import Wrapper

SIZE = 320
"""The width of a picture, in pixels."""

_SUPERSAMPLING = 2  # Pictures are drawn this much larger and then reduced, to smooth their edges.
_GREY = "#dddddd"
_DARK = "#444444"
_YELLOW = "#ffe9a8"
_BLUE = "#1f77b4"
_ORANGE = "#e6730d"
_GREEN = "#2ca02c"
_RED = "#d62728"
_AGENT_COLOURS = (
    _BLUE, _ORANGE, _GREEN, _RED, "#9467bd", "#8c564b", "#e377c2", "#7f7f7f", "#a5a61e", "#17becf",
)  # fmt: skip


class Canvas:
    """A white picture of the region between two corners, given as (x, y) in the task's units."""

    def __init__(self, top_left: Any, bottom_right: Any) -> None:
        self._origin = np.array(top_left)
        span = np.subtract(bottom_right, top_left)
        self._scale = _SUPERSAMPLING * SIZE / abs(span[0]) * np.sign(span)
        self.image = Image.new("RGB", tuple(round(n) for n in span * self._scale), "white")
        self._draw = ImageDraw.Draw(self.image)

    def disc(self, centre: Any, radius: float, colour: Any, label: Any = "") -> None:
        self._draw.ellipse(self._bounding_box(centre, radius), colour)
        self.text(centre, label, radius, "white")

    def square(self, centre: Any, radius: float, colour: Any, label: Any = "") -> None:
        self._draw.rectangle(self._bounding_box(centre, radius), colour)
        self.text(centre, label, radius, "white")

    def line(self, start: Any, end: Any, colour: Any) -> None:
        points = [*self._to_pixels(start), *self._to_pixels(end)]
        self._draw.line(points, colour, 3 * _SUPERSAMPLING)

    def text(self, centre: Any, text: Any, height: float, colour: Any = _DARK) -> None:
        size = max(1.0, 1.2 * height * abs(self._scale[0]))
        self._draw.text(
            tuple(self._to_pixels(centre)), str(text), colour, anchor="mm", font_size=size
        )

    def _to_pixels(self, point: Any) -> Any:
        return (np.asarray(point) - self._origin) * self._scale

    def _bounding_box(self, centre: Any, radius: float) -> list[float]:
        reach = float(radius) * abs(self._scale[0])
        return [*(self._to_pixels(centre) - reach), *(self._to_pixels(centre) + reach)]


def picture(env: Any, state: Any, actions: Any) -> Any:
    """Return a picture of a state. `actions` are the actions that led to it."""
    # Skip each wrapper that does not override `render`.
    while getattr(type(env), "render", None) is Wrapper.render:
        if isinstance(env, OtherPlay) and actions is not None:
            actions = np.asarray(env.true_actions(state, actions))
        state = env.unwrap(state)
        env = env.env
    if hasattr(env, "render"):
        with reporting_render_errors():
            return env.render(state)
    # A name forwarded by `__getattr__` does not count, as the outer state may have another form.
    scene_name = inspect.getattr_static(env, "scene_name", None)
    if scene_name not in _SCENES:
        raise RenderError(
            f"{type(env).__name__} cannot be drawn. To draw your own environment, give it a "
            "method render(state) that returns an RGB array."
        )
    canvas = _SCENES[scene_name](env, state, actions)
    return canvas.image.reduce(_SUPERSAMPLING)


def _colour(index: int) -> str:
    return _AGENT_COLOURS[index % len(_AGENT_COLOURS)]


def _plane_canvas(points: Any) -> Canvas:
    """Return a square canvas around the origin, wide enough to show all the points."""
    reach = max(1.3, float(np.abs(points).max()) + 0.2)
    return Canvas((-reach, reach), (reach, -reach))


def _board_canvas(rows: int, columns: int, *, upward: bool = False) -> Canvas:
    """Return a canvas with a grid, whose cell (row, column) is at (x, y) = (column, row)."""
    top, bottom = (rows - 0.5, -0.5) if upward else (-0.5, rows - 0.5)
    canvas = Canvas((-0.5, top), (columns - 0.5, bottom))
    for cell in np.ndindex(columns, rows):
        canvas.square(cell, 0.46, "#f4f4f4")
    return canvas


def _draw_spread(env: Any, state: Any, actions: Any) -> Canvas:
    canvas = _plane_canvas(state.position)
    for agent, position in enumerate(state.position):
        canvas.disc(position, TOUCHING / 2, _colour(agent))
    for landmark in state.landmarks:
        canvas.disc(landmark, 0.05, _DARK)
    return canvas


def _draw_lever(env: Any, state: Any, actions: Any) -> Canvas:
    """Draw the levers' payoffs in the middle row, and each agent's view and choice in its row."""
    canvas = _board_canvas(3, len(state.payoffs))
    for lever, payoff in enumerate(state.payoffs):
        canvas.square((lever, 1), 0.46, _YELLOW)
        canvas.text((lever, 1), f"{payoff:.1f}", 0.28)
        for agent, view in enumerate(state.views[:, lever]):
            pulled = state.time > 0 and state.levers[agent, actions[agent]] == lever
            if pulled:
                canvas.disc((lever, 2 * agent), 0.4, _colour(agent))
            canvas.text(
                (lever, 2 * agent), f"{view:.1f}", 0.2, "white" if pulled else _colour(agent)
            )
    return canvas


def _draw_cee(env: Any, state: Any, actions: Any) -> Canvas:
    key_cell = env.key_cell or (env.width - 1, env.height - 1)
    signs = [(key_cell, "key"), (env.safe, "safe")]
    return _draw_walk(env, state, state.boxes, signs, np.where(state.has_key, "k", ""))


def _draw_syncsight(env: Any, state: Any, actions: Any) -> Canvas:
    return _draw_walk(env, state, enumerate(state.rows))


def _draw_walk(env: Any, state: Any, boxes: Any, signs: Any = (), badges: Any = ("", "")) -> Canvas:
    """Draw two agents on a board of boxes.

    Args:
        boxes: The cell of each box.
        signs: Pairs of a cell and a word to write on it. The cell may also hold a box.
        badges: A letter to write on each agent.
    """
    canvas = _board_canvas(env.height, env.width, upward=True)
    for cell, _ in signs:
        canvas.square(cell, 0.46, "#cfe8cf")
    for cell, payoff in zip(boxes, state.payoffs, strict=True):
        canvas.square(cell, 0.46, _YELLOW)
        canvas.text(np.add(cell, (0, 0.28)), f"{payoff:.1f}", 0.26)
    for cell, sign in signs:
        canvas.text(cell, sign, 0.22, _GREEN)
    for agent, cell in enumerate(state.walk.cells):
        canvas.disc(np.add(cell, (0.44 * agent - 0.22, -0.28)), 0.17, _colour(agent), badges[agent])
    return canvas


def _draw_particles(env: Any, state: Any, actions: Any) -> Canvas:
    """Draw MPE's bodies, the larger ones underneath. An agent's message is shown as a letter."""
    world = env.env
    canvas = _plane_canvas(state.p_pos)
    words = {i: chr(ord("A") + word.argmax()) for i, word in enumerate(state.c) if word.any()}
    radii = np.asarray(world.rad)
    for i in np.argsort(-radii, kind="stable"):
        colour = world.colour[i] if i < len(world.colour) else (64, 64, 64)
        canvas.disc(state.p_pos[i], radii[i], tuple(map(int, colour)))
        canvas.text(state.p_pos[i] + (0, radii[i] + 0.08), words.get(i, ""), 0.11)
    return canvas


def _draw_battle(env: Any, state: Any, actions: Any) -> Canvas:
    """Draw SMAX's allies in blue and its enemies in orange, each under a bar for its health."""
    world = env.env
    units = state.state
    canvas = Canvas((0, world.map_height), (world.map_width, 0))
    for unit in np.flatnonzero(units.unit_alive):
        position = units.unit_positions[unit]
        unit_type = units.unit_types[unit]
        colour = _colour(int(units.unit_teams[unit]))
        canvas.disc(position, 0.7, colour, world.unit_type_shorthands[unit_type])
        health = units.unit_health[unit] / float(world.unit_type_health[unit_type])
        bar_start = position + np.array([-0.7, 1])
        for length, bar_colour in ((1, _GREY), (health, _GREEN)):
            canvas.line(bar_start, position + np.array([1.4 * length - 0.7, 1]), bar_colour)
    return canvas


def _draw_foraging(env: Any, state: Any, actions: Any) -> Canvas:
    """Draw the agents as discs and the food as squares, each with its level."""
    canvas = _board_canvas(env.env.grid_size, env.env.grid_size)
    food = state.food_items
    for cell, level in zip(food.position[~food.eaten], food.level[~food.eaten], strict=True):
        canvas.square(cell[::-1], 0.35, _RED, level)
    for cell, level in zip(state.agents.position, state.agents.level, strict=True):
        canvas.disc(cell[::-1], 0.4, _BLUE, level)
    return canvas


def _draw_warehouse(env: Any, state: Any, actions: Any) -> Canvas:
    def points(cells: Any) -> Any:
        rows, columns = np.divmod(cells, env.stride)
        return zip(columns, rows, strict=True)

    is_requested = np.arange(len(state.shelves)) < env.options.request_queue_size
    return _draw_robots(
        _board_canvas(env.height, env.width),
        counters=points(env.counters),
        shelves=zip(points(state.shelves), is_requested, strict=True),
        robots=zip(points(state.robots), state.heading, state.carrying, strict=True),
    )


def _draw_jumanji_warehouse(env: Any, state: Any, actions: Any) -> Canvas:
    def points(items: Any) -> Any:
        return np.column_stack(items.position[::-1])

    shelves = state.shelves
    robots = state.agents
    return _draw_robots(
        _board_canvas(*state.grid.shape[1:]),
        counters=np.asarray(env.env.goals),
        shelves=zip(points(shelves), shelves.is_requested, strict=True),
        robots=zip(points(robots), robots.direction, robots.is_carrying, strict=True),
    )


def _draw_robots(canvas: Canvas, *, counters: Any, shelves: Any, robots: Any) -> Canvas:
    """Draw the requested shelves in green, and each robot in red while it carries a shelf."""
    for point in counters:
        canvas.square(point, 0.46, _DARK)
    for point, is_requested in shelves:
        canvas.square(point, 0.42, _GREEN if is_requested else "#b8c4dc")
    for point, heading, is_carrying in robots:
        canvas.disc(point, 0.33, _RED if is_carrying else _ORANGE)
        canvas.line(point, point + 0.33 * HEADINGS[heading, ::-1], "black")
    return canvas


def _draw_kitchen(env: Any, state: Any, actions: Any) -> Canvas:
    """Draw each cook with a line to where it faces, and each pot with its onions or its timer."""
    width = len(env.layout[0])
    canvas = _board_canvas(len(env.layout), width)
    items = {Tile.ONION: "#d9b300", Tile.PLATE: "white", Tile.SOUP: _RED}
    names = {Tile.ONION_PILE: "onions", Tile.PLATE_PILE: "plates", Tile.HATCH: "hatch"}

    def point(cell: int) -> Any:
        return np.array([cell % width, cell // width])

    for cell in np.flatnonzero(state.tiles).tolist():
        tile = Tile(state.tiles[cell])
        canvas.square(point(cell), 0.46, _YELLOW if tile in names else "#bbbbbb")
        canvas.text(point(cell), names.get(tile, ""), 0.2)
        if tile in items:
            canvas.disc(point(cell), 0.2, items[tile])
        if tile == Tile.POT:
            timer = state.timers[cell]
            label = "o" * (EMPTY_POT - timer) if timer >= FULL_POT else timer or "ok"
            canvas.disc(point(cell), 0.36, _DARK, label)
    for cook, cell in enumerate(state.position):
        hands = 0.7 * point(cell) + 0.3 * point(cell + env.moves[state.facing[cook]])
        canvas.disc(point(cell), 0.33, _colour(cook))
        canvas.line(point(cell), hands, "black")
        if state.holding[cook]:
            canvas.disc(hands, 0.16, items[Tile(state.holding[cook])])
    return canvas


def _draw_connector(env: Any, state: Any, actions: Any) -> Canvas:
    """Draw each agent's path as dots, its head as a disc and its target as a square."""
    canvas = _board_canvas(*state.grid.shape)
    for row, column in np.argwhere(state.grid):
        # `part` is 0 for a path, 1 for a head and 2 for a target.
        agent, part = divmod(int(state.grid[row, column]) - 1, 3)
        shape = canvas.square if part == 2 else canvas.disc
        shape((column, row), 0.4 if part else 0.18, _colour(agent))
    return canvas


_SCENES: dict[str, Callable[..., Canvas]] = {
    "spread": _draw_spread,
    "lever": _draw_lever,
    "cee": _draw_cee,
    "syncsight": _draw_syncsight,
    "particles": _draw_particles,
    "battle": _draw_battle,
    "foraging": _draw_foraging,
    "warehouse": _draw_warehouse,
    "jumanji_warehouse": _draw_jumanji_warehouse,
    "kitchen": _draw_kitchen,
    "connector": _draw_connector,
}
