"""Two agents walking on a board of cells (x, y), and the metrics of their walk."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from covey.envs.games.game import GameMetrics, per_agent_metrics

UP, DOWN, RIGHT, LEFT, STAY = range(5)


class Walk(NamedTuple):
    """The agents' positions after `time` steps, and the counters behind the metrics.

    Attributes:
        last_move: The latest time at which each agent moved, or 0 if it has not moved.
        in_step: The number of steps on which both agents moved to the same cell, plus 1 if they
            started on the same cell.
    """

    cells: Int[Array, "agent 2"]
    time: Int[Array, ""]
    last_move: Int[Array, " agent"]
    in_step: Int[Array, ""]

    @staticmethod
    def begin(cells: Int[Array, "agent 2"]) -> "Walk":
        in_step = same_cell(cells[0], cells[1]).astype(int)
        return Walk(cells, time=jnp.int32(0), last_move=jnp.zeros(2, int), in_step=in_step)

    def legal(self, width: int, height: int, actions: int) -> Bool[Array, "agent choice"]:
        """Return a mask of the actions that keep each agent on the board."""
        x, y = jnp.unstack(self.cells[:, None] + _displacement(jnp.arange(actions)), axis=-1)
        return on_board(x, y, width, height)

    def step(
        self, actions: Int[Array, " agent"], legal: Bool[Array, "agent choice"]
    ) -> tuple["Walk", Int[Array, " agent"]]:
        """Return the next walk and the actions carried out. An illegal action becomes STAY."""
        allowed = (legal & (actions[:, None] == np.arange(legal.shape[1]))).any(1)
        actions = jnp.where(allowed, actions, STAY)
        cells = self.cells + _displacement(actions)
        time = self.time + 1
        moved = actions < STAY
        in_step = self.in_step + (moved[0] & moved[1] & same_cell(cells[0], cells[1]))
        return Walk(cells, time, jnp.where(moved, time, self.last_move), in_step), actions

    def metrics(self, actions: Int[Array, " agent"]) -> GameMetrics:
        return {
            **per_agent_metrics("true_action{}", actions),
            **per_agent_metrics("agent{}_pos_x", self.cells[:, 0]),
            **per_agent_metrics("agent{}_pos_y", self.cells[:, 1]),
            "non_coord": actions[0] != actions[1],
            "agent_pos_coord": same_cell(self.cells[0], self.cells[1]),
            "last_non_stationary_move": self.last_move.max(),
            "both_agent_coord_before_stationary": self.in_step,
        }


def same_cell(a: Int[Array, "*batch 2"], b: Int[Array, "*batch 2"]) -> Bool[Array, "*batch"]:
    return (a[..., 0] == b[..., 0]) & (a[..., 1] == b[..., 1])


def on_board(x: Array, y: Array, width: int, height: int) -> Bool[Array, "..."]:
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)


def value_of(chosen: Bool[Array, "*batch box"], values: Array) -> Float[Array, "*batch"]:
    """Return the value of the chosen box, or 0 if none is chosen.

    XLA fuses this chain of selects with its neighbours, which it does not do for a masked sum.
    """
    result = jnp.zeros(chosen.shape[:-1], values.dtype)
    for box in range(chosen.shape[-1]):
        result = jnp.where(chosen[..., box], values[..., box], result)
    return result


def _displacement(actions: Int[Array, "*batch"]) -> Int[Array, "*batch 2"]:
    """Return the change in (x, y) that each action makes."""
    increases = actions[..., None] == np.array([RIGHT, UP])
    decreases = actions[..., None] == np.array([LEFT, DOWN])
    return increases.astype(int) - decreases.astype(int)
