"""Kitchen: two cooks fill a pot with three onions, and serve the soup on a plate.

The Overcooked game of Carroll et al. (2019), with the rules, layouts and observations of JaxMARL's
`overcooked`, so that a policy trained in one plays in the other.
"""

from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray, UInt8

from covey.core.settings import NonNegative
from covey.core.spec import Discrete, EnvSpec, Grid
from covey.core.step import Step
from covey.envs.options import Options, Steps, match


class Tile(IntEnum):
    """What a cell holds. A cook holds one of the last three, or `NOTHING`."""

    NOTHING = 0
    COUNTER = 1
    POT = 2
    ONION_PILE = 3
    PLATE_PILE = 4
    HATCH = 5
    ONION = 6
    PLATE = 7
    SOUP = 8


LETTERS = ".#POBH"
"""The letter of each `Tile` in a layout. The digits 0 and 1 mark where the cooks start."""
LAYOUTS = {
    "cramped_room": ("##P##", "O0.1O", "#...#", "#B#H#"),
    "asymm_advantages": ("#########", "O.#H#O#.H", "#...P...#", "#.0.P1..#", "###B#B###"),
    "coord_ring": ("###P#", "#.0.P", "B1#.#", "O...#", "#OH##"),
    "forced_coord": ("###P#", "O.#1P", "O0#.#", "B.#.#", "###H#"),
    "counter_circuit": ("###PP###", "#.0....#", "B.####.H", "#.....1#", "###OO###"),
}
STAY = 4
INTERACT = 5
"""The actions before these two move a cook up, down, right and left."""

# A pot's timer counts down by one for each onion, and then by one for each step of cooking.
EMPTY_POT = 23
FULL_POT = 20

SOUP_REWARD = 20
HURRY_STEPS = 40
PLANES = 26


class KitchenOptions(Options):
    layout: str = "cramped_room"
    max_steps: Steps = 400
    shaping: NonNegative = 0.0


class KitchenState(NamedTuple):
    """The kitchen, whose cells are numbered row by row. Only a pot's timer ever changes."""

    tiles: Int[Array, " cell"]
    timers: Int[Array, " cell"]
    position: Int[Array, " 2"]
    facing: Int[Array, " 2"]
    holding: Int[Array, " 2"]
    steps: Int[Array, ""]
    deliveries: Float[Array, ""]


@dataclass(frozen=True)
class Kitchen:
    """The cooks share a reward of 20 for each soup that they take to the hatch.

    In training they also share `shaping` times these rewards: 3 for putting an onion in a pot, 3
    for taking a plate that a pot needs, and 5 for taking a soup from a pot.
    """

    scene_name: ClassVar[str] = "kitchen"

    layout: tuple[str, ...]
    max_steps: int
    shaping: float

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            agents=2,
            observation=Grid(len(self.layout), len(self.layout[0]), PLANES),
            actions=Discrete(6),
            horizon=self.max_steps,
            team_reward="shared",
        )

    @cached_property
    def moves(self) -> Int[np.ndarray, " 4"]:
        """The change in a cook's cell when it moves in each direction."""
        width = len(self.layout[0])
        return np.array([-width, width, 1, -1])

    def for_evaluation(self) -> "Kitchen":
        return replace(self, shaping=0.0)

    def reset(self, key: PRNGKeyArray) -> tuple[KitchenState, Step]:
        letters = "".join(self.layout)
        state = KitchenState(
            tiles=jnp.array([max(LETTERS.find(letter), 0) for letter in letters]),
            timers=jnp.full(len(letters), EMPTY_POT),
            position=jnp.array([letters.index("0"), letters.index("1")]),
            facing=(jax.random.bits(key, (2,)) % 4).astype(int),
            holding=jnp.zeros(2, int),
            steps=jnp.int32(0),
            deliveries=jnp.float32(0),
        )
        return state, Step(self._observe(state))

    def step(
        self, key: PRNGKeyArray, state: KitchenState, actions: Int[Array, " 2"]
    ) -> tuple[KitchenState, Step]:
        walks = actions < STAY
        facing = jnp.where(walks, actions, state.facing)
        ahead = state.position + jnp.asarray(self.moves)[facing]
        wanted = jnp.where(walks & (state.tiles[ahead] == Tile.NOTHING), ahead, state.position)
        bump = (wanted[0] == wanted[1]) | (wanted == state.position[::-1]).all()
        position = jnp.where(bump, state.position, wanted)

        def interact(state: KitchenState, seat: Int[Array, ""]) -> tuple[KitchenState, Array]:
            is_ahead = np.arange(len(state.tiles)) == ahead[seat]
            return _interact(state, seat, is_ahead & (actions[seat] == INTERACT))

        after, shaped_rewards = jax.lax.scan(interact, state, jnp.arange(2))
        soups = after.deliveries - state.deliveries
        is_cooking = (after.timers > 0) & (after.timers <= FULL_POT)
        state = after._replace(
            timers=after.timers - is_cooking,
            position=position,
            facing=facing,
            steps=state.steps + 1,
        )
        return state, Step(
            self._observe(state),
            reward=SOUP_REWARD * soups + self.shaping * shaped_rewards.sum(),
            metrics={"deliveries": state.deliveries},
        )

    def _observe(self, state: KitchenState) -> UInt8[Array, "2 height width plane"]:
        """Return JaxMARL's planes. Each cook sees itself in the first cook's planes."""
        plane = np.arange(PLANES)
        has_cook = state.position[:, None] == np.arange(len(state.tiles))  # [cook, cell]
        tiles = state.tiles + (has_cook * state.holding[:, None]).sum(0)
        common = jnp.asarray(_TILE_PLANES)[tiles] + jnp.asarray(_TIMER_PLANES)[state.timers]
        common += (plane == 25) & (self.max_steps - state.steps < HURRY_STEPS)

        facing = state.facing[:, None, None]
        as_self = has_cook[..., None] & ((plane == 0) | (plane == 2 + facing))
        as_other = has_cook[..., None] & ((plane == 1) | (plane == 6 + facing))
        planes = common + (as_self | as_other[::-1])
        return planes.reshape(2, len(self.layout), -1, PLANES)


def _interact(
    state: KitchenState, seat: Int[Array, ""], target: Bool[Array, " cell"]
) -> tuple[KitchenState, Int[Array, ""]]:
    """Let a cook use the `target` cell, if there is one. Return the state and a shaped reward."""
    tile = (target * state.tiles).sum()
    timer = (target * state.timers).sum()
    held = state.holding[seat]

    is_pile = (tile == Tile.ONION_PILE) | (tile == Tile.PLATE_PILE)
    takes_new = (held == Tile.NOTHING) & is_pile
    picks_up = (held == Tile.NOTHING) & (tile >= Tile.ONION)
    puts_down = (held != Tile.NOTHING) & (tile == Tile.COUNTER)
    fills_pot = (held == Tile.ONION) & (tile == Tile.POT) & (timer > FULL_POT)
    takes_soup = (held == Tile.PLATE) & (tile == Tile.POT) & (timer == 0)
    serves = (held == Tile.SOUP) & (tile == Tile.HATCH)

    new_item = jnp.where(tile == Tile.ONION_PILE, Tile.ONION, Tile.PLATE)
    next_held = jnp.where(puts_down | fills_pot | serves, Tile.NOTHING, held)
    next_held = jnp.where(takes_new, new_item, next_held)
    next_held = jnp.where(picks_up, tile, next_held)
    next_held = jnp.where(takes_soup, Tile.SOUP, next_held)
    next_tile = jnp.where(picks_up, Tile.COUNTER, jnp.where(puts_down, held, tile))
    next_timer = jnp.where(takes_soup, EMPTY_POT, timer - fills_pot)

    too_few_plates = (state.holding == Tile.PLATE).sum() < (state.timers != EMPTY_POT).sum()
    needs_plate = too_few_plates & (state.tiles != Tile.PLATE).all()
    takes_needed_plate = takes_new & (tile == Tile.PLATE_PILE) & needs_plate
    state = state._replace(
        tiles=jnp.where(target, next_tile, state.tiles),
        timers=jnp.where(target, next_timer, state.timers),
        holding=jnp.where(np.arange(2) == seat, next_held, state.holding),
        deliveries=state.deliveries + serves,
    )
    return state, 3 * fills_pot + 3 * takes_needed_plate + 5 * takes_soup


def _planes(*rows: dict[int, int]) -> UInt8[np.ndarray, "row plane"]:
    """Return a table whose rows have these values, by plane, and zeros elsewhere."""
    return np.array([[row.get(plane, 0) for plane in range(PLANES)] for row in rows], np.uint8)


# Plane 16 counts the onions in a pot that is not full, and plane 18 those in a soup. Plane 20 has
# the steps of cooking that are left, and plane 21 marks a finished soup.
_TILE_PLANES = _planes(
    {}, {11: 1}, {10: 1}, {12: 1}, {14: 1}, {15: 1}, {23: 1}, {22: 1}, {18: 3, 21: 1}
)
_TIMER_PLANES = _planes(
    *({18: 3, 20: timer, 21: timer == 0} for timer in range(FULL_POT)),
    *({16: EMPTY_POT - timer} for timer in range(FULL_POT, EMPTY_POT + 1)),
)


def make(**raw_options: Any) -> Kitchen:
    options = KitchenOptions.parse(raw_options)
    layout = LAYOUTS[match(options.layout, LAYOUTS, "env.options.layout")]
    return Kitchen(layout, options.max_steps, options.shaping)
