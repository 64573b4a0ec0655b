"""`jumanji:NAME`: Level-Based Foraging, Robot Warehouse and Connector."""

from collections.abc import Callable
from dataclasses import replace
from enum import IntEnum
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import jumanji
from jaxtyping import Array, Int, PRNGKeyArray, UInt8
from jumanji.environments.routing import connector, lbf, robot_warehouse
from pydantic import Field

from covey.core.settings import Count, NonNegative
from covey.core.spec import Discrete, EnvSpec, Grid, TeamReward, Vector
from covey.core.step import Step
from covey.envs.options import Options, blamed_on, match_task
from covey.envs.protocol import Env
from covey.envs.suites.shapes import first_step
from covey.maths.choice import widened


def names() -> list[str]:
    return list(_TASKS)


def make(name: str, options: dict[str, Any]) -> Env:
    name = match_task(name, names(), jumanji.registered_environments())
    with blamed_on(options):
        return _TASKS[name](options)


class Jumanji:
    """A Jumanji task, whose state carries its own random key.

    Args:
        build: Makes the task, given `time_limit`.
        observe: Gives what the agents see, and the metrics, from the state and its observation.
        symbols: The number of ids in each channel, if the agents see a grid.
    """

    def __init__(
        self,
        build: Callable[..., Any],
        observe: Callable[[Any, Any], Step],
        *,
        time_limit: int,
        team_reward: TeamReward,
        symbols: tuple[int, ...] | None = None,
    ) -> None:
        # Robot Warehouse reports its time limit just as it does a collision. With the limit out
        # of reach, every ending that Jumanji reports is a true one.
        self.env = build(time_limit=time_limit + 1)
        self._observe = observe
        first = first_step(self.reset)
        shape = first.observation.shape[1:]
        self.spec = EnvSpec(
            agents=len(first.observation),
            observation=replace(Grid(*shape), symbols=symbols) if symbols else Vector(*shape),
            actions=Discrete(first.legal.shape[1]),
            horizon=time_limit,
            team_reward=team_reward,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        state, timestep = self.env.reset(key)
        return state, self._observe(state, timestep.observation)._replace(metrics=None)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Int[Array, " agent"]
    ) -> tuple[Any, Step]:
        state, timestep = self.env.step(state, widened(actions))
        return state, self._observe(state, timestep.observation)._replace(
            reward=timestep.reward,
            terminated=timestep.last(),
            truncated=(state.step_count >= self.spec.horizon) & ~timestep.last(),
        )


def _observe_vectors(state: Any, seen: Any) -> Step:
    return Step(seen.agents_view.astype(jnp.float32), legal=seen.action_mask)


class ForagingOptions(Options):
    grid_size: int = Field(8, ge=5)
    agents: Count = 2
    food: Count = 2
    fov: Count | None = None
    cooperative: bool = True
    max_agent_level: int = Field(2, ge=2)
    penalty: NonNegative = 0.0
    normalize_reward: bool = True
    time_limit: Count = 100


def _foraging(given: dict[str, Any]) -> Jumanji:
    options = ForagingOptions.parse(given)
    generator = lbf.generator.RandomGenerator(
        grid_size=options.grid_size,
        num_agents=options.agents,
        num_food=options.food,
        fov=options.fov or options.grid_size,
        max_agent_level=options.max_agent_level,
        force_coop=options.cooperative,
    )
    build = partial(
        lbf.env.LevelBasedForaging,
        generator,
        penalty=options.penalty,
        normalize_reward=options.normalize_reward,
    )

    def observe(state: Any, seen: Any) -> Step:
        metrics = {"food_eaten": state.food_items.eaten.mean()}
        return _observe_vectors(state, seen)._replace(metrics=metrics)

    return Jumanji(build, observe, time_limit=options.time_limit, team_reward="sum")


class WarehouseOptions(Options):
    agents: Count = 4
    shelf_rows: Count = 2
    shelf_columns: Count = 3
    column_height: Count = 8
    sensor_range: Count = 1
    request_queue_size: Count = 8
    time_limit: Count = 500


def _warehouse(given: dict[str, Any]) -> Jumanji:
    options = WarehouseOptions.parse(given)
    generator = robot_warehouse.generator.RandomGenerator(
        num_agents=options.agents, **options.model_dump(exclude={"agents", "time_limit"})
    )
    if generator.not_in_queue_size < 1:
        raise ValueError(
            f"Set request_queue_size below the number of shelves, {len(generator.shelf_ids)}."
        )
    build = partial(robot_warehouse.env.RobotWarehouse, generator)
    return Jumanji(build, _observe_vectors, time_limit=options.time_limit, team_reward="shared")


class ConnectorOptions(Options):
    grid_size: int = Field(10, ge=3)
    agents: Count = 10
    fov: Count | None = None
    time_limit: Count = 50


class Cell(IntEnum):
    """What a Connector agent sees in a cell."""

    EMPTY = 0
    OTHER_PATH = 1
    OTHER_HEAD = 2
    OTHER_TARGET = 3
    OWN_PATH = 4
    OWN_HEAD = 5
    OWN_TARGET = 6
    OUTSIDE = 7


def _connector(given: dict[str, Any]) -> Jumanji:
    options = ConnectorOptions.parse(given)
    if 2 * options.agents > options.grid_size**2:
        raise ValueError("Each agent needs two cells: lower agents or raise grid_size.")
    generator = connector.generator.RandomWalkGenerator(options.grid_size, options.agents)
    centre = jax.vmap(partial(_centred_view, fov=options.fov or options.grid_size - 1), (None, 0))

    def observe(state: Any, seen: Any) -> Step:
        return Step(
            centre(seen.grid, state.agents),
            legal=seen.action_mask,
            # An agent that is connected or blocked has only the no-op, action 0, from then on.
            alive=seen.action_mask[:, 1:].any(axis=1),
            metrics={"connected": state.agents.connected.mean()},
        )

    build = partial(connector.env.Connector, generator)
    return Jumanji(
        build, observe, time_limit=options.time_limit, team_reward="sum", symbols=(len(Cell),)
    )


def _centred_view(
    board: Int[Array, "size size"], agent: Any, *, fov: int
) -> UInt8[Array, "view view 1"]:
    """The cells within `fov` of an agent's head, with its own wire told apart from the others."""
    # Jumanji numbers the path, head and target of agent i as 3i + 1, 3i + 2 and 3i + 3.
    owner, part = jnp.divmod(board - 1, 3)
    cells = part + jnp.where(owner == agent.id, Cell.OWN_PATH, Cell.OTHER_PATH)
    cells = jnp.where(board == 0, Cell.EMPTY, cells).astype(jnp.uint8)
    padded = jnp.pad(cells, fov, constant_values=Cell.OUTSIDE)
    return jax.lax.dynamic_slice(padded, agent.position, (2 * fov + 1, 2 * fov + 1))[..., None]


_TASKS = {
    "LevelBasedForaging-v0": _foraging,
    "RobotWarehouse-v0": _warehouse,
    "Connector-v3": _connector,
}
