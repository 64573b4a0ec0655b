"""The adapter for any environment with Pgx's methods. Pgx need not be installed."""

from dataclasses import replace
from math import prod
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.spec import DEFAULT_HORIZON, Discrete, EnvSpec, Grid, Vector
from covey.core.step import Step

_LONGEST_GAME = {"tic_tac_toe": 9, "connect_four": 42, "kuhn_poker": 3, "leduc_holdem": 8}


class Pgx:
    """A game played in turns. Pgx draws the first player at random, so the seats are symmetric."""

    def __init__(self, env: Any) -> None:
        self.env = env
        shape = env.observation_shape
        self._layout: Grid | Vector
        if len(shape) == 3:
            self._layout = replace(Grid(*shape), dtype="float32")
        else:
            self._layout = Vector(prod(shape))
        name = str(getattr(env, "id", None))
        # A game of Hex takes each cell, and the swap, at most once.
        horizon = env.num_actions if name == "hex" else _LONGEST_GAME.get(name, DEFAULT_HORIZON)
        single_player = env.num_players == 1
        self.spec = EnvSpec(
            agents=env.num_players,
            observation=self._layout,
            actions=Discrete(env.num_actions),
            horizon=horizon,
            team_reward="shared" if single_player else None,
            turns=not single_player,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        state = self.env.init(key)
        return state, self._observe(state)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Int[Array, " agent"]
    ) -> tuple[Any, Step]:
        state = self.env.step(state, actions[state.current_player], key)
        return state, self._observe(state)._replace(
            reward=state.rewards, terminated=state.terminated, truncated=state.truncated
        )

    def _observe(self, state: Any) -> Step:
        seats = jnp.arange(self.spec.agents)
        # Pgx has deprecated the choice of a player in its public method.
        observe = getattr(self.env, "_observe", None) or self.env.observe
        observation = jnp.stack([observe(state, seat) for seat in seats]).astype("float32")
        return Step(
            observation.reshape(len(seats), *self._layout.shape),
            legal=jnp.tile(state.legal_action_mask, (len(seats), 1)),
            waiting=seats != state.current_player if self.spec.turns else None,
        )
