"""The Coordinated Exploration Environment: find a hidden box, and stand on it together."""

from typing import Annotated, Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from pydantic import model_validator

from covey.core.errors import InputError
from covey.core.settings import CountOrZero
from covey.core.spec import Discrete, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.games import game
from covey.envs.games.board import DOWN, LEFT, RIGHT, STAY, UP, Walk, on_board, same, value_of
from covey.envs.games.game import Counts, Game, GameMetrics, Real, SeatCounts
from covey.envs.options import Size, Steps
from covey.envs.wrappers import Seats

TwoIndices = tuple[CountOrZero, CountOrZero]


class CeeState(NamedTuple):
    walk: Walk
    boxes: Int[Array, "box 2"]
    payoffs: Float[Array, " box"]
    views: Float[Array, "agent box"]
    noise: Float[Array, " agent"]
    delay: Int[Array, " agent"]
    has_key: Bool[Array, " agent"]
    visited: Bool[Array, "agent box"]
    total: Float[Array, ""]


class Cee(Game):
    """`docs/games.md` gives the rules, the options and the observation's slots."""

    per_seat = ("noise", "delay")
    main_metrics = ("agent_pos_coord", "high_reward_box_coord")

    width: Size = 8
    height: Size = 8
    horizon: Steps = 32
    means: tuple[Real, Real, Real] = (20.0, 10.0, 10.0)
    view: Annotated[tuple[Size, Size], game.for_each_seat("an odd number under 1000")] = (1, 1)
    delay: SeatCounts = (1, 1)
    delay_choices: Counts = (1, 2, 4)
    box_x: TwoIndices | None = None
    box_y: TwoIndices | None = None
    fixed_boxes: bool = False
    start_x: TwoIndices = (0, 0)
    start_y: TwoIndices = (0, 0)
    key_cell: TwoIndices | None = None
    safe_cell: TwoIndices | None = None
    key_multiplier: Real = 3.0
    safe_reward: Real = 1.5
    step_reward: Real = -1.0
    last_step_factor: Real = 20.0
    show_boxes: bool = False

    @model_validator(mode="after")
    def _fits_the_board(self) -> Self:
        if not all(size % 2 for size in self.view):
            raise InputError(f"env.options.view: should be odd, not {list(self.view)}.")
        board, wide, high = f"the {self.width} × {self.height} board", self.width, self.height
        for name in ("key_cell", "safe_cell"):
            if (cell := getattr(self, name)) and not (cell[0] < wide and cell[1] < high):
                raise InputError(f"env.options.{name}: {list(cell)} is not on {board}.")
        for name, size in {"box_x": wide, "box_y": high, "start_x": wide, "start_y": high}.items():
            if (span := getattr(self, name)) and not span[0] <= span[1] < size:
                raise InputError(
                    f"env.options.{name}: should be [first, last], within 0 to {size - 1} on "
                    f"{board}, not {list(span)}."
                )
        if self.fixed_boxes and (self.box_x or self.box_y):
            raise InputError("env.options.fixed_boxes: this leaves no use for box_x and box_y.")
        if high < 4 if self.fixed_boxes else self._box_region[1].prod() < 3:
            raise InputError(
                f"env.options.height: {board} has no room for three boxes. Make it higher, or "
                "widen box_x and box_y without fixed_boxes."
            )
        return self

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            agents=2,
            observation=Vector(22 + max(self.view) ** 2),
            actions=Discrete(5),
            horizon=self.horizon,
            team_reward="shared",
        )

    @property
    def safe(self) -> Int[Array, "2"]:
        return jnp.array(self.safe_cell or (0, self.height - 1))

    @property
    def _box_region(self) -> Int[np.ndarray, "2 2"]:
        return _region(self.box_x or (0, self.width - 1), self.box_y or (2, self.height - 1))

    def reset(self, key: PRNGKeyArray, seats: Seats | None = None) -> tuple[CeeState, Step]:
        level, pace, value, place, start = game.chances(key, (2,), (2,), (3, 3), (3,), (2, 2))
        noise, delay = self._settle("noise", seats, level), self._settle("delay", seats, pace)
        payoffs, views = self._payoffs(np.array(self.means), noise[:, None], value)
        corner, size = _region(self.start_x, self.start_y)
        walk, boxes = Walk.begin(corner + game.below(size, start)), self._place_boxes(place)
        visited = same(walk.cells[:, None], boxes)
        no_key, total = jnp.zeros(2, bool), jnp.float32(0)
        state = CeeState(
            walk, boxes, payoffs, views, noise, delay.astype(int), no_key, visited, total
        )
        return state, self.observe(state)

    def step(
        self, key: PRNGKeyArray, state: CeeState, actions: Int[Array, " agent"]
    ) -> tuple[CeeState, Step]:
        walk, actions = state.walk.step(actions, self._legal(state))
        last = walk.time >= self.horizon
        key_cell = jnp.array(self.key_cell or (self.width - 1, self.height - 1))
        has_key = state.has_key | same(walk.cells, key_cell)
        on_box = same(walk.cells[:, None], state.boxes)
        shared = on_box[0] & on_box[1]

        prize = value_of(shared, state.payoffs) * jnp.where(has_key.all(), self.key_multiplier, 1)
        cost = self.step_reward * jnp.where(last, self.last_step_factor, 1)
        apart = jnp.where(same(walk.cells, self.safe), self.safe_reward, cost)
        reward = jnp.where(shared.any(), prize, apart[0] + apart[1])

        state = state._replace(
            walk=walk, has_key=has_key, visited=state.visited | on_box, total=state.total + reward
        )
        metrics = self._logged(self._measure(state, actions, reward, shared))
        return state, self.observe(state)._replace(reward=reward, terminated=last, metrics=metrics)

    def observe(self, state: CeeState) -> Step:
        """What the agents see, and what they may do."""
        cells, reach = state.walk.cells, np.array(self.view)[:, None] // 2
        near = jnp.abs(cells[0] - cells[1]).max() <= reach
        revealed = (*state.boxes.T, state.views) if self.show_boxes else (np.zeros(9),)
        seen = game.observation(
            state.walk.time,
            np.array(self.means),
            state.has_key.all(),
            state.noise[:, None],
            jnp.where(near, cells[::-1], -1),
            state.views,
            cells,
            self._window(state, reach),
            *revealed,
        )
        return Step(seen, legal=self._legal(state))

    def _window(self, state: CeeState, reach: Int[np.ndarray, "agent 1"]) -> Array:
        """The cells around each agent, row by row. The one with the smaller view has a rim of 0."""
        side = max(self.view)
        offsets = np.indices((side, side))[::-1].reshape(2, -1).T - side // 2
        cells = state.walk.cells[:, None] + offsets
        boxes = value_of(same(cells[:, :, None], state.boxes), state.views[:, None])
        inside = on_board(cells[..., 0], cells[..., 1], self.width, self.height)
        return jnp.where(np.abs(offsets).max(1) <= reach, jnp.where(inside, boxes, -1), 0)

    def _legal(self, state: CeeState) -> Bool[Array, "agent choice"]:
        rested = jax.lax.rem(state.walk.time, state.delay) == 0
        in_time = rested[:, None] | (np.arange(5) == STAY)
        return state.walk.legal(self.width, self.height, 5) & in_time

    def _place_boxes(self, chance: Float[Array, " box"]) -> Int[Array, "box 2"]:
        """Three different cells: each is drawn among those left, and skips those taken."""
        if self.fixed_boxes:
            return jnp.array([(self.width - 1, y) for y in (1, 2, 3)])
        corner, size = self._box_region
        first, second, third = game.below(size.prod() - np.arange(3), chance)
        second += second >= first
        third += third >= jnp.minimum(first, second)
        third += third >= jnp.maximum(first, second)
        y, x = jnp.divmod(jnp.stack([first, second, third]), size[0])
        return corner + jnp.stack([x, y], axis=1)

    def _measure(
        self, state: CeeState, actions: Array, reward: Array, shared: Bool[Array, " box"]
    ) -> GameMetrics:
        metrics = {
            **state.walk.metrics(actions),
            **game.reward_metrics(reward, state.total, state.payoffs),
            **game.each_agent("agent_{}_reward_box_stepped_on", state.visited.sum(1)),
            **game.each_agent("agent_{}_key", state.has_key),
            **game.each_agent("agent_{}_stationary_reward", same(state.walk.cells, self.safe)),
            "regret": game.regret(reward, self.means[0] + self.spread * game.BEST_OF_THREE),
        }
        ranks = game.ranks(state.payoffs)
        for rank, name in enumerate(("high", "mid", "low")):
            metrics[f"{name}_reward"] = value_of(ranks == rank, state.payoffs)
            metrics[f"{name}_reward_box_pos"] = value_of(ranks == rank, state.boxes.sum(1))
            metrics[f"{name}_reward_box_coord"] = value_of(ranks == rank, shared)
        return metrics


def _region(x: tuple[int, int], y: tuple[int, int]) -> Int[np.ndarray, "2 2"]:
    """The first cell and the size of a rectangle, given its first and last column and row."""
    first, last = np.array([x, y]).T
    return np.stack([first, last - first + 1])


def safe_plan(env: Cee, state: CeeState) -> Int[Array, " agent"]:
    """The baseline that needs no teamwork: both walk straight to the safe cell, and stay."""
    x, y = (env.safe - state.walk.cells).T
    return jnp.select([y > 0, y < 0, x > 0, x < 0], [UP, DOWN, RIGHT, LEFT], STAY)


def safe_plan_return(env: Cee, episodes: int = 100_000, seed: int = 0) -> float:
    """The mean return of `safe_plan`."""

    def play(key: PRNGKeyArray) -> Array:
        def step(_: Array, state: CeeState) -> CeeState:
            return env.step(key, state, safe_plan(env, state))[0]

        return jax.lax.fori_loop(0, env.horizon, step, env.reset(key)[0]).total

    return jax.jit(jax.vmap(play))(jax.random.split(jax.random.key(seed), episodes)).mean().item()


def make(**options: Any) -> Cee:
    return Cee.parse(options)
