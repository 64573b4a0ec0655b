"""SyncSight: far boxes pay more, but opening one needs a code that only a visible partner shows."""

from typing import Any, ClassVar, NamedTuple, Self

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
from covey.envs.games.board import STAY, Walk, on_board, same_cell, value_of
from covey.envs.games.game import Counts, Game, GameMetrics, SeatCounts
from covey.envs.options import Size, Steps
from covey.envs.other_play import Symmetries, shuffle_equals
from covey.envs.wrappers import SeatSettings
from covey.maths.choice import pick

ACTIONS = 13  # There are four moves and nine codes. The first code is also "stay".
COLUMN_STEP = 4.0  # Column x's box is worth this times x + 1, on average.
MISS_REWARD = -1.0
SIGHT_ERROR_CDF = np.cumsum([0.1, 0.15, 0.5, 0.15])
"""The probability that the error in `partner_sight` is at most −2, −1, 0 and 1. Else it is 2."""


class SyncSightState(NamedTuple):
    """The state of one episode.

    Attributes:
        rows: The row of each column's box.
        views: The boxes' payoffs as each agent sees them, with noise.
        sight: An agent sees its partner while the sum of their columns is below this range.
        partner_sight: Each agent's estimate of its partner's range.
        codes: Each agent's code, which is the action that its partner must take.
        total: The return so far.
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
    """Two agents earn a box's payoff by standing on it together and entering each other's code.

    The codes change on every step. `docs/games.md` gives the options and the observation's slots.
    """

    scene_name: ClassVar[str] = "syncsight"
    per_seat = ("noise", "sight")
    main_metrics = ("agent_comm_coord", "agent_reward_box_coord")

    width: Size = 6
    height: Size = 3
    horizon: Steps = 16
    sight: SeatCounts = (8, 8)
    sight_choices: Counts = (2, 4, 6, 8, 10, 12)
    column_noise: tuple[NonNegative, ...] | None = None

    @model_validator(mode="after")
    def _check_column_noise(self) -> Self:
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

    @property
    def symmetries(self) -> Symmetries:
        """The nine codes can change places. A symmetry holds the true action behind each action."""

        def observation(actions: Int[Array, " action"], true: Float[Array, " slot"]) -> Array:
            code = true[1]
            return true.at[1].set(jnp.where(code < 0, code, (actions == code).argmax()))

        kinds = np.minimum(np.arange(ACTIONS), STAY)
        return Symmetries(lambda key: shuffle_equals(key, kinds), observation, action=pick)

    def reset(
        self, key: PRNGKeyArray, seats: SeatSettings | None = None
    ) -> tuple[SyncSightState, Step]:
        seat_draws, payoff_draw, row_draw, start_draw = game.draw_uniforms(
            key, (4, 2), (3, self.width), (self.width,), (2, 2)
        )
        noise_draw, sight_draw, error_draw, code_draw = seat_draws
        column_factors = np.array(self.column_noise or 1)
        noise = self._seat_setting("noise", seats, noise_draw)[:, None] * column_factors
        sight = self._seat_setting("sight", seats, sight_draw)
        means = COLUMN_STEP * np.arange(1, self.width + 1)
        payoffs, views = self._draw_payoffs(means, noise, payoff_draw)
        state = SyncSightState(
            walk=Walk.begin(game.uniform_to_index(np.array([self.width, self.height]), start_draw)),
            rows=game.uniform_to_index(self.height, row_draw),
            payoffs=payoffs,
            views=views,
            noise=noise[:, 0],
            sight=sight,
            partner_sight=sight[::-1] + (error_draw[:, None] >= SIGHT_ERROR_CDF).sum(1) - 2,
            codes=_draw_codes(code_draw),
            total=jnp.float32(0),
        )
        return state, self.observe(state)

    def step(
        self, key: PRNGKeyArray, state: SyncSightState, actions: Int[Array, " agent"]
    ) -> tuple[SyncSightState, Step]:
        codes_correct = (actions == state.codes[::-1]).all()
        walk, actions = state.walk.step(actions, state.walk.legal(self.width, self.height, ACTIONS))
        x, y = walk.cells[0]
        column = x == np.arange(self.width)
        on_box = same_cell(walk.cells[0], walk.cells[1]) & (y == value_of(column, state.rows))
        reward = jnp.where(on_box & codes_correct, value_of(column, state.payoffs), MISS_REWARD)
        codes = _draw_codes(jax.random.uniform(key, (2,)))
        state = state._replace(walk=walk, codes=codes, total=state.total + reward)
        return state, self.observe(state)._replace(
            reward=reward,
            terminated=walk.time >= self.horizon,
            metrics=self._select_metrics(
                self._metrics(state, actions, reward, codes_correct, on_box)
            ),
        )

    def observe(self, state: SyncSightState) -> Step:
        """Return the agents' observations and their legal actions. What is unseen reads −1."""
        cells = state.walk.cells
        x = cells[:, :1]
        rows = cells[:, 1:] + np.arange(-1, 5)  # An agent sees six rows, from the one below it.
        sees_partner = (x[0] + x[1] < state.sight)[:, None]
        column = x == np.arange(self.width)
        box_row = value_of(column, state.rows)
        box_payoff = value_of(column, state.views)
        window = jnp.where(rows == box_row[:, None], box_payoff[:, None], 0)
        observation = game.observation(
            state.walk.time,
            jnp.where(sees_partner, state.codes[::-1, None], -1),
            np.full(4, -1),  # These four slots are unused.
            state.noise[:, None],
            jnp.where(sees_partner, cells[::-1], -1),
            cells,
            jnp.stack([state.sight, state.partner_sight], axis=1),
            jnp.where(on_board(x, rows, self.width, self.height), window, -1),
        )
        return Step(observation, legal=state.walk.legal(self.width, self.height, ACTIONS))

    def _metrics(
        self,
        state: SyncSightState,
        actions: Int[Array, " agent"],
        reward: Array,
        codes_correct: Bool[Array, ""],
        on_box: Bool[Array, ""],
    ) -> GameMetrics:
        best = state.payoffs.argmax()
        benchmark = COLUMN_STEP * self.width + self.spread * game.BEST_OF_THREE
        return {
            **state.walk.metrics(jnp.minimum(actions, STAY)),
            **game.reward_metrics(reward, state.total, state.payoffs),
            **game.per_agent_metrics("agent_{}_last_move", state.walk.last_move),
            "regret": game.regret(reward, benchmark),
            "agent_comm_coord": codes_correct,
            "agent_reward_box_coord": on_box,
            "best_box_x": best,
            "best_box_y": value_of(best == np.arange(self.width), state.rows),
            "last_column_reward": state.payoffs[-1],
        }


def _draw_codes(uniform: Float[Array, " agent"]) -> Int[Array, " agent"]:
    return STAY + game.uniform_to_index(ACTIONS - STAY, uniform)


def make(**options: Any) -> SyncSight:
    return SyncSight.parse(options)
