"""Kuhn (1950) poker: three cards, one bet, and few enough hands to solve exactly."""

import itertools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.spec import Discrete, EnvSpec, Vector
from covey.core.step import Step

PASS = 0
BET = 1
UNPLAYED = -1


class Hand(NamedTuple):
    """Each player's card, and the moves of the hand in order, with UNPLAYED for those to come."""

    cards: Int[Array, "2"]
    moves: Int[Array, "3"]


class Kuhn:
    """Two players each put 1 in the pot, get one card, and then take turns to pass or bet 1.

    A player sees its card and the moves so far. After a bet, betting calls and passing folds.
    If nobody folds, the higher card wins.
    """

    spec = EnvSpec(
        agents=2,
        observation=Vector(9),
        actions=Discrete(2),
        horizon=3,
        team_reward=None,
        turns=True,
    )

    def deals(self) -> tuple[Hand, Step]:
        """Return every possible deal, stacked. All are equally likely; nothing else is random."""
        return jax.vmap(self._deal)(jnp.array(list(itertools.permutations(range(3), 2))))

    def reset(self, key: PRNGKeyArray) -> tuple[Hand, Step]:
        return self._deal(jax.random.permutation(key, 3)[:2])

    def step(self, key: PRNGKeyArray, hand: Hand, actions: Int[Array, "2"]) -> tuple[Hand, Step]:
        time = (hand.moves != UNPLAYED).sum()
        player = time % 2
        action = actions[player]
        facing_bet = (hand.moves == BET).any()
        both_passed = (time == 1) & (action == PASS)
        terminated = facing_bet | both_passed

        showdown_reward = jnp.sign(hand.cards - hand.cards[::-1]) * jnp.where(facing_bet, 2, 1)
        fold_reward = jnp.where(jnp.arange(2) == player, -1, 1)
        final_reward = jnp.where(facing_bet & (action == PASS), fold_reward, showdown_reward)
        reward = jnp.where(terminated, final_reward, 0)
        hand = hand._replace(moves=hand.moves.at[time].set(action))
        return hand, self._observe(hand)._replace(reward=reward, terminated=terminated)

    def _deal(self, cards: Int[Array, "2"]) -> tuple[Hand, Step]:
        hand = Hand(cards, jnp.full(3, UNPLAYED, "int32"))
        return hand, self._observe(hand)

    def _observe(self, hand: Hand) -> Step:
        moves = jnp.tile(jax.nn.one_hot(hand.moves, 2).ravel(), (2, 1))
        observation = jnp.concatenate([jax.nn.one_hot(hand.cards, 3), moves], axis=1)
        next_player = (hand.moves != UNPLAYED).sum() % 2
        return Step(observation, waiting=jnp.arange(2) != next_player)


def make() -> Kuhn:
    return Kuhn()
