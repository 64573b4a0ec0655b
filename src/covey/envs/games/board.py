"""Two agents walking on a board of cells (x, y), and the metrics of their walk."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from covey.envs.games.game import GameMetrics, each_agent

UP, DOWN, RIGHT, LEFT, STAY = range(5)


class Walk(NamedTuple):
    """Where the agents are after `time` steps.

    Attributes:
        last_move: The latest time at which each arrived somewhere; at first 0.
        in_step: The steps on which both moved to the same cell, plus 1 if they began on one.
    """

    cells: Int[Array, "agent 2"]
    time: Int[Array, ""]
    last_move: Int[Array, " agent"]
    in_step: Int[Array, ""]

    @staticmethod
    def begin(cells: Int[Array, "agent 2"]) -> "Walk":
        return Walk(cells, jnp.int32(0), jnp.zeros(2, int), same(cells[0], cells[1]).astype(int))

    def legal(self, width: int, height: int, actions: int) -> Bool[Array, "agent choice"]:
        """The actions that stay on the board."""
        x, y = jnp.unstack(self.cells[:, None] + _shift(jnp.arange(actions)), axis=-1)
        return on_board(x, y, width, height)

    def step(
        self, actions: Int[Array, " agent"], legal: Bool[Array, "agent choice"]
    ) -> tuple["Walk", Int[Array, " agent"]]:
        """The walk one step on, and the actions as carried out: an illegal one is to stay."""
        allowed = (legal & (actions[:, None] == np.arange(legal.shape[1]))).any(1)
        actions = jnp.where(allowed, actions, STAY)
        cells, time, moved = self.cells + _shift(actions), self.time + 1, actions < STAY
        in_step = self.in_step + (moved[0] & moved[1] & same(cells[0], cells[1]))
        return Walk(cells, time, jnp.where(moved, time, self.last_move), in_step), actions

    def metrics(self, actions: Int[Array, " agent"]) -> GameMetrics:
        return {
            **each_agent("true_action{}", actions),
            **each_agent("agent{}_pos_x", self.cells[:, 0]),
            **each_agent("agent{}_pos_y", self.cells[:, 1]),
            "non_coord": actions[0] != actions[1],
            "agent_pos_coord": same(self.cells[0], self.cells[1]),
            "last_non_stationary_move": self.last_move.max(),
            "both_agent_coord_before_stationary": self.in_step,
        }


def same(a: Int[Array, "*batch 2"], b: Int[Array, "*batch 2"]) -> Bool[Array, "*batch"]:
    return (a[..., 0] == b[..., 0]) & (a[..., 1] == b[..., 1])


def on_board(x: Array, y: Array, width: int, height: int) -> Bool[Array, "..."]:
    return (x >= 0) & (x < width) & (y >= 0) & (y < height)


def value_of(chosen: Bool[Array, "*batch box"], values: Array) -> Float[Array, "*batch"]:
    """The value of the chosen box, or 0 if there is none. A chain of selects fuses; a sum won't."""
    found = jnp.zeros(chosen.shape[:-1], values.dtype)
    for box in range(chosen.shape[-1]):
        found = jnp.where(chosen[..., box], values[..., box], found)
    return found


def _shift(actions: Int[Array, "*batch"]) -> Int[Array, "*batch 2"]:
    pressed = actions[..., None]
    return 1 * (pressed == np.array([RIGHT, UP])) - (pressed == np.array([LEFT, DOWN]))
