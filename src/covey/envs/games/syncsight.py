"""SyncSight: far boxes pay more, but collecting takes a code that only a partner in sight shows."""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from pydantic import model_validator

from covey.core.errors import InputError
from covey.core.settings import NonNegative
from covey.core.spec import Discrete, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.games import game
from covey.envs.games.board import STAY, Walk, on_board, same, value_of
from covey.envs.games.game import Counts, Game, GameMetrics, SeatCounts
from covey.envs.options import Size, Steps
from covey.envs.wrappers import Seats

ACTIONS = 13  # Four moves, then nine codes, of which the first is also "stay".
COLUMN_STEP = 4.0  # Column x's box is worth this times x + 1, on average.
MISS_REWARD = -1.0
ERROR_STEPS = np.cumsum([0.1, 0.15, 0.5, 0.15])  # Where an error of −2 becomes −1, 0, 1 and 2.


class SyncSightState(NamedTuple):
    """One episode.

    Attributes:
        rows: The row of each column's box.
        partner_sight: What each agent is told of the other's range.
        codes: Each agent's code, which is the action that the other must take.
    """

    walk: Walk
    rows: Int[Array, " column"]
    payoffs: Float[Array, " column"]
    views: Float[Array, "agent column"]
    noise: Float[Array, " agent"]
    sight: Float[Array, " agent"]
    partner_sight: Float[Array, " agent"]
    codes: Int[Array, " agent"]
    total: Float[Array, ""]


class SyncSight(Game):
    """`docs/games.md` gives the rules, the options and the observation's slots."""

    per_seat = ("noise", "sight")
    main_metrics = ("agent_comm_coord", "agent_reward_box_coord")

    width: Size = 6
    height: Size = 3
    horizon: Steps = 16
    sight: SeatCounts = (8, 8)
    sight_choices: Counts = (2, 4, 6, 8, 10, 12)
    column_noise: tuple[NonNegative, ...] | None = None

    @model_validator(mode="after")
    def _one_factor_a_column(self) -> Self:
        if self.column_noise is not None and len(self.column_noise) != self.width:
            raise InputError(
                f"env.options.column_noise: should have a factor for each of {self.width} columns, "
                f"not {len(self.column_noise)}."
            )
        return self

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            agents=2,
            observation=Vector(19),
            actions=Discrete(ACTIONS),
            horizon=self.horizon,
            team_reward="shared",
        )

    def reset(self, key: PRNGKeyArray, seats: Seats | None = None) -> tuple[SyncSightState, Step]:
        (level, reach, error, code), value, row, start = game.chances(
            key, (4, 2), (3, self.width), (self.width,), (2, 2)
        )
        noise = self._settle("noise", seats, level)[:, None] * np.array(self.column_noise or 1)
        sight = self._settle("sight", seats, reach)
        payoffs, views = self._payoffs(COLUMN_STEP * np.arange(1, self.width + 1), noise, value)
        state = SyncSightState(
            walk=Walk.begin(game.below(np.array([self.width, self.height]), start)),
            rows=game.below(self.height, row),
            payoffs=payoffs,
            views=views,
            noise=noise[:, 0],
            sight=sight,
            partner_sight=sight[::-1] + (error[:, None] >= ERROR_STEPS).sum(1) - 2,
            codes=_codes(code),
            total=jnp.float32(0),
        )
        return state, self.observe(state)

    def step(
        self, key: PRNGKeyArray, state: SyncSightState, actions: Int[Array, " agent"]
    ) -> tuple[SyncSightState, Step]:
        right = (actions == state.codes[::-1]).all()
        walk, actions = state.walk.step(actions, state.walk.legal(self.width, self.height, ACTIONS))
        x, y = walk.cells[0]
        column = x == np.arange(self.width)
        on_box = same(walk.cells[0], walk.cells[1]) & (y == value_of(column, state.rows))
        reward = jnp.where(on_box & right, value_of(column, state.payoffs), MISS_REWARD)
        codes = _codes(jax.random.uniform(key, (2,)))
        state = state._replace(walk=walk, codes=codes, total=state.total + reward)
        return state, self.observe(state)._replace(
            reward=reward,
            terminated=walk.time >= self.horizon,
            metrics=self._logged(self._measure(state, actions, reward, right, on_box)),
        )

    def observe(self, state: SyncSightState) -> Step:
        """What the agents see, and what they may do."""
        cells = state.walk.cells
        x, rows = cells[:, :1], cells[:, 1:] + np.arange(-1, 5)
        sees = (x[0] + x[1] < state.sight)[:, None]
        column = x == np.arange(self.width)
        box_row, worth = value_of(column, state.rows), value_of(column, state.views)
        window = jnp.where(rows == box_row[:, None], worth[:, None], 0)
        seen = game.observation(
            state.walk.time,
            jnp.where(sees, state.codes[::-1, None], -1),
            np.full(4, -1),
            state.noise[:, None],
            jnp.where(sees, cells[::-1], -1),
            cells,
            jnp.stack([state.sight, state.partner_sight], axis=1),
            jnp.where(on_board(x, rows, self.width, self.height), window, -1),
        )
        return Step(seen, legal=state.walk.legal(self.width, self.height, ACTIONS))

    def _measure(
        self,
        state: SyncSightState,
        actions: Int[Array, " agent"],
        reward: Array,
        right: Bool[Array, ""],
        on_box: Bool[Array, ""],
    ) -> GameMetrics:
        best = state.payoffs.argmax()
        benchmark = COLUMN_STEP * self.width + self.spread * game.BEST_OF_THREE
        return {
            **state.walk.metrics(jnp.minimum(actions, STAY)),
            **game.reward_metrics(reward, state.total, state.payoffs),
            **game.each_agent("agent_{}_last_move", state.walk.last_move),
            "regret": game.regret(reward, benchmark),
            "agent_comm_coord": right,
            "agent_reward_box_coord": on_box,
            "best_box_x": best,
            "best_box_y": value_of(best == np.arange(self.width), state.rows),
            "last_column_reward": state.payoffs[-1],
        }


def _codes(chance: Float[Array, " agent"]) -> Int[Array, " agent"]:
    return STAY + game.below(ACTIONS - STAY, chance)


def make(**options: Any) -> SyncSight:
    return SyncSight.parse(options)
