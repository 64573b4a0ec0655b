"""Any environment with Pgx's methods. Pgx need not be installed."""

from dataclasses import replace
from math import prod
from typing import Any

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.spec import DEFAULT_HORIZON, Discrete, EnvSpec, Grid, Vector
from covey.core.step import Step

_LONGEST = {"tic_tac_toe": 9, "connect_four": 42, "kuhn_poker": 3, "leduc_holdem": 8}


class Pgx:
    """Pgx draws who begins, so the seats are alike."""

    def __init__(self, env: Any) -> None:
        self.env, shape, alone = env, env.observation_shape, env.num_players == 1
        name = getattr(env, "id", None)
        # A game of Hex takes each cell, and the swap, at most once.
        longest = env.num_actions if name == "hex" else _LONGEST.get(str(name), DEFAULT_HORIZON)
        self.spec = EnvSpec(
            agents=env.num_players,
            observation=replace(Grid(*shape), dtype="float32")
            if len(shape) == 3
            else Vector(prod(shape)),
            actions=Discrete(env.num_actions),
            horizon=longest,
            team_reward="shared" if alone else None,
            turns=not alone,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        state = self.env.init(key)
        return state, self._show(state)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Int[Array, " agent"]
    ) -> tuple[Any, Step]:
        state = self.env.step(state, actions[state.current_player], key)
        ends = {"terminated": state.terminated, "truncated": state.truncated}
        return state, self._show(state)._replace(reward=state.rewards, **ends)

    def _show(self, state: Any) -> Step:
        seats = jnp.arange(self.spec.agents)
        # Pgx has deprecated the choice of a player in its public method.
        observe = getattr(self.env, "_observe", None) or self.env.observe
        seen = jnp.stack([observe(state, seat) for seat in seats]).astype("float32")
        return Step(
            seen.reshape(len(seats), *self.spec.observation.shape),  # type: ignore[union-attr]
            legal=jnp.tile(state.legal_action_mask, (len(seats), 1)),
            waiting=seats != state.current_player if self.spec.turns else None,
        )
