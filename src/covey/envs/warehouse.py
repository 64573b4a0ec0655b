"""Warehouse: robots carry the requested shelves to a counter, without colliding.

The multi-robot warehouse of Papoudakis et al. (2021), with the rules, observations and options of
Jumanji's `RobotWarehouse-v0`, so that a policy trained in one plays in the other.
"""

from enum import IntEnum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.settings import Count
from covey.core.spec import Discrete, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.options import Options, Radius, Size, Steps

HEADINGS = np.array([(-1, 0), (0, 1), (1, 0), (0, -1)])
"""The change in row and column of a step up, right, down and left."""


class RobotAction(IntEnum):
    WAIT = 0
    FORWARD = 1
    TURN_LEFT = 2
    TURN_RIGHT = 3
    LIFT_OR_DROP = 4


class WarehouseOptions(Options):
    agents: Size = 4
    shelf_rows: Radius = 2
    shelf_columns: Radius = 3
    column_height: Radius = 8
    sensor_range: Radius = 1
    request_queue_size: Count = 8
    time_limit: Steps = 500


class WarehouseState(NamedTuple):
    """Where everything is. A cell is the number row × `Warehouse.stride` + column.

    Attributes:
        heading: Each robot's index in `HEADINGS`.
        shelves: The cell of each shelf. The requested shelves come first.
    """

    robots: Int[Array, " agent"]
    heading: Int[Array, " agent"]
    carrying: Bool[Array, " agent"]
    shelves: Int[Array, " shelf"]


class Warehouse:
    """The robots share a reward of 1 for each delivery, after which another shelf is requested.

    A robot may drive under shelves unless it carries one. It puts its shelf down whenever it waits
    or drops outside the aisles. A collision ends the episode.

    A robot sees its row, its column, whether it carries a shelf, its heading, and whether it is in
    an aisle. For each other cell in range, it then sees whether a robot is there, and that robot's
    heading. For each cell in range, it last sees whether a shelf is there, and if it is requested.
    """

    scene_name = "warehouse"

    def __init__(self, options: WarehouseOptions) -> None:
        self.options = options
        self.height = (options.column_height + 1) * options.shelf_rows + 2
        self.width = 3 * options.shelf_columns + 1
        # The spare columns keep a robot's view from wrapping round to another row.
        self.stride = self.width + options.sensor_range
        self.counters = (self.height - 1) * self.stride + self.width // 2 + np.array([-1, 0])

        row, column = np.indices((self.height, self.width)).reshape(2, -1)
        self._cells = row * self.stride + column
        self._shelf_cells = self._cells[~self._in_aisle(row, column)]
        reach = np.arange(-options.sensor_range, options.sensor_range + 1)
        self._view = (reach[:, None] * self.stride + reach).ravel()

        self.spec = EnvSpec(
            agents=options.agents,
            observation=Vector(8 + 5 * (len(self._view) - 1) + 2 * len(self._view)),
            actions=Discrete(len(RobotAction)),
            horizon=options.time_limit,
            team_reward="shared",
        )
        self._check_options()

    def reset(self, key: PRNGKeyArray) -> tuple[WarehouseState, Step]:
        robots_key, heading_key, shelves_key = jax.random.split(key, 3)
        agents = self.options.agents
        state = WarehouseState(
            robots=_draw(robots_key, self._cells, agents),
            heading=jax.random.randint(heading_key, (agents,), 0, len(HEADINGS)),
            carrying=jnp.zeros(agents, bool),
            shelves=_draw(shelves_key, self._shelf_cells, len(self._shelf_cells)),
        )
        return state, self._observe(state)

    def step(
        self, key: PRNGKeyArray, state: WarehouseState, actions: Int[Array, " agent"]
    ) -> tuple[WarehouseState, Step]:
        ahead, blocked = self._ahead(state)
        actions = jnp.where((actions == RobotAction.FORWARD) & blocked, RobotAction.WAIT, actions)
        robots = jnp.where(actions == RobotAction.FORWARD, ahead, state.robots)
        turn = jnp.int32(actions == RobotAction.TURN_RIGHT) - (actions == RobotAction.TURN_LEFT)

        # The robots move in the order of their seats, so only a later one can follow another.
        is_earlier = np.triu(np.ones((len(robots), len(robots)), bool), k=1)
        meets = (robots[:, None] == robots) | (robots[:, None] == state.robots)
        collision = (is_earlier & meets).any()

        is_carried = state.carrying[:, None] & (state.robots[:, None] == state.shelves)
        shelves = state.shelves + (is_carried * (robots - state.robots)[:, None]).sum(0)
        shelves, deliveries = self._deliver(key, shelves)

        toggles = actions == RobotAction.LIFT_OR_DROP
        lifts = toggles & _is_among(state.robots, state.shelves)
        in_aisle = self._in_aisle(*self._row_and_column(state.robots))
        drops = (toggles | (actions == RobotAction.WAIT)) & ~in_aisle
        state = WarehouseState(
            robots=robots,
            heading=(state.heading + turn) % len(HEADINGS),
            carrying=jnp.where(state.carrying, ~drops, lifts),
            shelves=shelves,
        )
        return state, self._observe(state)._replace(reward=deliveries, terminated=collision)

    def _deliver(
        self, key: PRNGKeyArray, shelves: Int[Array, " shelf"]
    ) -> tuple[Int[Array, " shelf"], Int[Array, ""]]:
        """Swap each requested shelf that is at a counter with a random other. Count them too."""
        requests = self.options.request_queue_size
        index = np.arange(len(shelves))
        others = jax.random.randint(key, self.counters.shape, requests, len(shelves))
        deliveries = jnp.int32(0)
        for counter, other in zip(self.counters, others, strict=True):
            is_delivered = (shelves == counter) & (index < requests)
            swapped = jnp.where(is_delivered, shelves[other], shelves)
            shelves = jnp.where(is_delivered.any() & (index == other), counter, swapped)
            deliveries += is_delivered.any()
        return shelves, deliveries

    def _observe(self, state: WarehouseState) -> Step:
        row, column = self._row_and_column(state.robots)
        heading = state.heading[:, None] == np.arange(len(HEADINGS))
        own = [jnp.stack([row, column, state.carrying], 1), heading, self._in_aisle(row, column)]

        other_cells = state.robots[:, None] + self._view[self._view != 0]
        # This is 0 for a cell with no robot, and otherwise 1 more than the robot's heading.
        seen = ((other_cells[..., None] == state.robots) * (1 + state.heading)).sum(-1)[..., None]
        robots = jnp.where(np.arange(5) == 0, seen > 0, seen == np.arange(5))

        cells = state.robots[:, None] + self._view
        requested = state.shelves[: self.options.request_queue_size]
        shelves = jnp.stack([_is_among(cells, state.shelves), _is_among(cells, requested)], -1)

        parts = [jnp.float32(part).reshape(len(row), -1) for part in (*own, robots, shelves)]
        _, blocked = self._ahead(state)
        is_forward = np.arange(len(RobotAction)) == RobotAction.FORWARD
        return Step(jnp.concatenate(parts, axis=1), legal=~(blocked[:, None] & is_forward))

    def _ahead(self, state: WarehouseState) -> tuple[Int[Array, " agent"], Bool[Array, " agent"]]:
        """Return the cell that each robot would drive to, and whether a shelf is in its way."""
        row, column = self._row_and_column(state.robots)
        down, right = jnp.asarray(HEADINGS)[state.heading].T
        row = jnp.clip(row + down, 0, self.height - 1)
        column = jnp.clip(column + right, 0, self.width - 1)
        ahead = row * self.stride + column
        return ahead, state.carrying & (ahead != state.robots) & _is_among(ahead, state.shelves)

    def _row_and_column(self, cells: Int[Array, " agent"]) -> tuple[Array, Array]:
        return jax.lax.div(cells, self.stride), jax.lax.rem(cells, self.stride)

    def _in_aisle(self, row: Any, column: Any) -> Any:
        """Return whether cells are kept free: between the blocks of shelves, or by the counters."""
        block_height = self.options.column_height + 1
        between_blocks = (column % 3 == 0) | (row % block_height == 0) | (row == self.height - 1)
        in_middle_block = column // 3 == self.options.shelf_columns // 2
        return between_blocks | (in_middle_block & (row >= self.height - 1 - block_height))

    def _check_options(self) -> None:
        options = self.options
        if options.shelf_columns % 2 == 0:
            raise InputError(f"env.options.shelf_columns: {options.shelf_columns} is not odd.")
        if options.request_queue_size >= len(self._shelf_cells):
            raise InputError(
                "env.options.request_queue_size: set it below the number of shelves, "
                f"{len(self._shelf_cells)}."
            )
        if options.agents > len(self._cells):
            raise InputError(f"env.options.agents: there are only {len(self._cells)} cells.")


def _is_among(cells: Int[Array, "*batch"], others: Int[Array, " other"]) -> Bool[Array, "*batch"]:
    return (cells[..., None] == others).any(-1)


def _draw(key: PRNGKeyArray, cells: Int[np.ndarray, " cell"], count: int) -> Int[Array, " count"]:
    """Draw different cells at random. `top_k` is quicker than the sort in `jax.random.choice`."""
    _, chosen = jax.lax.top_k(jax.random.uniform(key, cells.shape), count)
    return jnp.asarray(cells)[chosen]


def make(**options: Any) -> Warehouse:
    return Warehouse(WarehouseOptions.parse(options))
