"""Kuhn (1950) poker: three cards, one bet, and few enough hands to solve exactly."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.spec import Discrete, EnvSpec, Vector
from covey.core.step import Step

PASS, BET, UNPLAYED = 0, 1, -1


class Hand(NamedTuple):
    cards: Int[Array, "2"]
    moves: Int[Array, "3"]


class Kuhn:
    """Each antes 1 and sees its card and the moves so far. To pass after a bet is to fold."""

    spec = EnvSpec(
        agents=2,
        observation=Vector(9),
        actions=Discrete(2),
        horizon=3,
        team_reward=None,
        turns=True,
    )

    def deals(self) -> tuple[Hand, Step]:
        """Every start, stacked. They are equally likely, and no more is left to chance."""
        return jax.vmap(self._deal)(jnp.array(list(itertools.permutations(range(3), 2))))

    def reset(self, key: PRNGKeyArray) -> tuple[Hand, Step]:
        return self._deal(jax.random.permutation(key, 3)[:2])

    def step(self, key: PRNGKeyArray, hand: Hand, actions: Int[Array, "2"]) -> tuple[Hand, Step]:
        time = (hand.moves != UNPLAYED).sum()
        action, facing = actions[time % 2], (hand.moves == BET).any()
        over = facing | ((time == 1) & (action == PASS))
        showdown = jnp.sign(hand.cards - hand.cards[::-1]) * jnp.where(facing, 2, 1)
        folded = jnp.where(jnp.arange(2) == time % 2, -1, 1)
        reward = over * jnp.where(facing & (action == PASS), folded, showdown)
        hand = hand._replace(moves=hand.moves.at[time].set(action))
        return hand, self._show(hand)._replace(reward=reward, terminated=over)

    def _deal(self, cards: Int[Array, "2"]) -> tuple[Hand, Step]:
        hand = Hand(cards, jnp.full(3, UNPLAYED, "int32"))
        return hand, self._show(hand)

    def _show(self, hand: Hand) -> Step:
        moves = jnp.tile(jax.nn.one_hot(hand.moves, 2).ravel(), (2, 1))
        seen = jnp.concatenate([jax.nn.one_hot(hand.cards, 3), moves], axis=1)
        return Step(seen, waiting=jnp.arange(2) != (hand.moves != UNPLAYED).sum() % 2)


def make() -> Kuhn:
    return Kuhn()
