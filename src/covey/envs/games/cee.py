"""The Coordinated Exploration Environment: find a hidden box, and stand on it together."""

from typing import Annotated, Any, ClassVar, NamedTuple, Self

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
from covey.envs.games.board import DOWN, LEFT, RIGHT, STAY, UP, Walk, on_board, same_cell, value_of
from covey.envs.games.game import Counts, Game, GameMetrics, Real, SeatCounts
from covey.envs.options import Size, Steps
from covey.envs.other_play import Symmetries, shuffle_equals
from covey.envs.wrappers import SeatSettings
from covey.maths.choice import pick

TwoIndices = tuple[CountOrZero, CountOrZero]
PAYOFF_SLOTS = slice(8, 11)  # These slots of an observation hold the boxes' payoffs.


class CeeState(NamedTuple):
    """The state of one episode.

    Attributes:
        boxes: The cell of each box.
        views: The boxes' payoffs as each agent sees them, with noise.
        delay: An agent with delay d can move only on every d-th step.
        visited: Whether each agent has stood on each box.
        total: The return so far.
    """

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
    """Two agents search a board for three hidden boxes.

    Standing on a box together pays its payoff on every step, multiplied once both have visited the
    key. Otherwise each agent earns a little on the safe cell, and pays a cost anywhere else.
    `docs/games.md` gives the options and the observation's slots.
    """

    scene_name: ClassVar[str] = "cee"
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
    def _check_options_fit_the_board(self) -> Self:
        if any(size % 2 == 0 for size in self.view):
            raise InputError(f"env.options.view: should be odd, not {list(self.view)}.")
        board = f"the {self.width} × {self.height} board"
        for name in ("key_cell", "safe_cell"):
            cell = getattr(self, name)
            if cell and not (cell[0] < self.width and cell[1] < self.height):
                raise InputError(f"env.options.{name}: {list(cell)} is not on {board}.")
        for name in ("box_x", "box_y", "start_x", "start_y"):
            span = getattr(self, name)
            size = self.width if name.endswith("_x") else self.height
            if span and not span[0] <= span[1] < size:
                raise InputError(
                    f"env.options.{name}: should be [first, last], within 0 to {size - 1} on "
                    f"{board}, not {list(span)}."
                )
        if self.fixed_boxes and (self.box_x or self.box_y):
            raise InputError(
                "env.options.fixed_boxes: this leaves no use for box_x and box_y. Leave them out."
            )
        _, region_size = self._box_region
        has_room = self.height >= 4 if self.fixed_boxes else region_size.prod() >= 3
        if not has_room:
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
    def symmetries(self) -> Symmetries:
        """Boxes with equal means can change places in the observation. The board has no mirror."""

        def observation(order: Int[Array, " box"], true: Float[Array, " slot"]) -> Array:
            revealed = true[-9:].reshape(3, 1, 3)  # These are the boxes' x, y and payoffs.
            shown = true.at[PAYOFF_SLOTS].set(pick(true[PAYOFF_SLOTS], order))
            return shown.at[-9:].set(pick(revealed, order).ravel())

        # A box that always lies on the same cell is not like any other.
        kinds = (0, 1, 2) if self.fixed_boxes else self.means
        return Symmetries(lambda key: shuffle_equals(key, kinds), observation)

    @property
    def safe(self) -> Int[Array, "2"]:
        """The safe cell, which by default is the top left corner."""
        return jnp.array(self.safe_cell or (0, self.height - 1))

    @property
    def _box_region(self) -> Int[np.ndarray, "2 2"]:
        return _region(self.box_x or (0, self.width - 1), self.box_y or (2, self.height - 1))

    def reset(self, key: PRNGKeyArray, seats: SeatSettings | None = None) -> tuple[CeeState, Step]:
        noise_draw, delay_draw, payoff_draw, box_draw, start_draw = game.draw_uniforms(
            key, (2,), (2,), (3, 3), (3,), (2, 2)
        )
        noise = self._seat_setting("noise", seats, noise_draw)
        delay = self._seat_setting("delay", seats, delay_draw)
        payoffs, views = self._draw_payoffs(jnp.array(self.means), noise[:, None], payoff_draw)
        corner, size = _region(self.start_x, self.start_y)
        walk = Walk.begin(corner + game.uniform_to_index(size, start_draw))
        boxes = self._place_boxes(box_draw)
        state = CeeState(
            walk=walk,
            boxes=boxes,
            payoffs=payoffs,
            views=views,
            noise=noise,
            delay=delay.astype(int),
            has_key=jnp.zeros(2, bool),
            visited=same_cell(walk.cells[:, None], boxes),
            total=jnp.float32(0),
        )
        return state, self.observe(state)

    def step(
        self, key: PRNGKeyArray, state: CeeState, actions: Int[Array, " agent"]
    ) -> tuple[CeeState, Step]:
        walk, actions = state.walk.step(actions, self._legal(state))
        is_last_step = walk.time >= self.horizon
        key_cell = jnp.array(self.key_cell or (self.width - 1, self.height - 1))
        has_key = state.has_key | same_cell(walk.cells, key_cell)
        on_box = same_cell(walk.cells[:, None], state.boxes)
        both_on_box = on_box[0] & on_box[1]

        payoff = value_of(both_on_box, state.payoffs)
        prize = payoff * jnp.where(has_key.all(), self.key_multiplier, 1)
        cost = self.step_reward * jnp.where(is_last_step, self.last_step_factor, 1)
        solo_rewards = jnp.where(same_cell(walk.cells, self.safe), self.safe_reward, cost)
        reward = jnp.where(both_on_box.any(), prize, solo_rewards[0] + solo_rewards[1])

        state = state._replace(
            walk=walk, has_key=has_key, visited=state.visited | on_box, total=state.total + reward
        )
        metrics = self._select_metrics(self._metrics(state, actions, reward, both_on_box))
        return state, self.observe(state)._replace(
            reward=reward, terminated=is_last_step, metrics=metrics
        )

    def observe(self, state: CeeState) -> Step:
        """Return the agents' observations and their legal actions."""
        cells = state.walk.cells
        view_radius = np.array(self.view)[:, None] // 2
        sees_partner = jnp.abs(cells[0] - cells[1]).max() <= view_radius
        revealed = (*state.boxes.T, state.views) if self.show_boxes else (np.zeros(9),)
        observation = game.observation(
            state.walk.time,
            jnp.array(self.means),
            state.has_key.all(),
            state.noise[:, None],
            jnp.where(sees_partner, cells[::-1], -1),
            state.views,
            cells,
            self._window(state, view_radius),
            *revealed,
        )
        return Step(observation, legal=self._legal(state))

    def _window(self, state: CeeState, view_radius: Int[np.ndarray, "agent 1"]) -> Array:
        """Return the cells around each agent, row by row. A smaller view is padded with zeros."""
        side = max(self.view)
        offsets = np.indices((side, side))[::-1].reshape(2, -1).T - side // 2
        cells = state.walk.cells[:, None] + offsets
        boxes = value_of(same_cell(cells[:, :, None], state.boxes), state.views[:, None])
        inside = on_board(cells[..., 0], cells[..., 1], self.width, self.height)
        in_view = np.abs(offsets).max(1) <= view_radius
        return jnp.where(in_view, jnp.where(inside, boxes, -1), 0)

    def _legal(self, state: CeeState) -> Bool[Array, "agent choice"]:
        may_move = jax.lax.rem(state.walk.time, state.delay) == 0
        allowed_by_delay = may_move[:, None] | (np.arange(5) == STAY)
        return state.walk.legal(self.width, self.height, 5) & allowed_by_delay

    def _place_boxes(self, uniform: Float[Array, " box"]) -> Int[Array, "box 2"]:
        """Draw three different cells. Each draw is among the free cells, and skips taken ones."""
        if self.fixed_boxes:
            return jnp.array([(self.width - 1, y) for y in (1, 2, 3)])
        corner, size = self._box_region
        first, second, third = game.uniform_to_index(size.prod() - np.arange(3), uniform)
        second += second >= first
        third += third >= jnp.minimum(first, second)
        third += third >= jnp.maximum(first, second)
        y, x = jnp.divmod(jnp.stack([first, second, third]), size[0])
        return corner + jnp.stack([x, y], axis=1)

    def _metrics(
        self, state: CeeState, actions: Array, reward: Array, both_on_box: Bool[Array, " box"]
    ) -> GameMetrics:
        metrics = {
            **state.walk.metrics(actions),
            **game.reward_metrics(reward, state.total, state.payoffs),
            **game.per_agent_metrics("agent_{}_reward_box_stepped_on", state.visited.sum(1)),
            **game.per_agent_metrics("agent_{}_key", state.has_key),
            **game.per_agent_metrics(
                "agent_{}_stationary_reward", same_cell(state.walk.cells, self.safe)
            ),
            "regret": game.regret(reward, self.means[0] + self.spread * game.BEST_OF_THREE),
        }
        ranks = game.ranks(state.payoffs)
        for rank, name in enumerate(("high", "mid", "low")):
            metrics[f"{name}_reward"] = value_of(ranks == rank, state.payoffs)
            metrics[f"{name}_reward_box_pos"] = value_of(ranks == rank, state.boxes.sum(1))
            metrics[f"{name}_reward_box_coord"] = value_of(ranks == rank, both_on_box)
        return metrics


def _region(x: tuple[int, int], y: tuple[int, int]) -> Int[np.ndarray, "2 2"]:
    """Return a rectangle's first cell and its size, given its first and last column and row."""
    first, last = np.array([x, y]).T
    return np.stack([first, last - first + 1])


def safe_plan(env: Cee, state: CeeState) -> Int[Array, " agent"]:
    """Return the actions of a baseline without teamwork: walk to the safe cell, and stay there."""
    x, y = (env.safe - state.walk.cells).T
    return jnp.select([y > 0, y < 0, x > 0, x < 0], [UP, DOWN, RIGHT, LEFT], STAY)


def safe_plan_return(env: Cee, episodes: int = 100_000, seed: int = 0) -> float:
    """Return the mean episode return of `safe_plan`."""

    def play(key: PRNGKeyArray) -> Array:
        def step(time: Array, state: CeeState) -> CeeState:
            state, _ = env.step(key, state, safe_plan(env, state))
            return state

        first_state, _ = env.reset(key)
        return jax.lax.fori_loop(0, env.horizon, step, first_state).total

    keys = jax.random.split(jax.random.key(seed), episodes)
    return jax.jit(jax.vmap(play))(keys).mean().item()


def make(**options: Any) -> Cee:
    return Cee.parse(options)
