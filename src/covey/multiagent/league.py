"""A pool of the learner's own earlier selves (Heinrich et al. 2015; Vinyals et al. 2019)."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core.rollout import Rollout
from covey.learning.base import Clock
from covey.maths.batching import select
from covey.multiagent.pool import PartnerPool


def league_chances(
    scores: Float[Array, " snapshot"], count: Int[Array, ""], prioritised: bool, latest: float
) -> Float[Array, " snapshot+1"]:
    """Of each of the first `count` snapshots, and then of the latest self. −∞ is unplayed."""
    kept = jnp.arange(len(scores)) < count
    hardness = (1 - jnp.where(jnp.isfinite(scores), scores, 0.5)) ** 2 * kept
    weights = jnp.where(prioritised & (hardness.sum() > 0), hardness, kept)
    return jnp.append((1 - latest) * weights / weights.sum(), latest)


def place_for(number: Int[Array, ""], keep: int) -> Int[Array, ""]:
    """Where the snapshot with this number goes: nowhere, if that is `keep` or more.

    Fictitious play needs an even sample of them all, which the newest are not (Vitter 1985).
    """
    drawn = jax.random.randint(jax.random.fold_in(jax.random.key(0), number), (), 0, number + 1)
    return jnp.where(number < keep, number, drawn)


class League(PartnerPool):
    """Its `returns` are scores: 1 for a win, ½ for a draw. Its first snapshot is the untrained."""

    def init(self, key: PRNGKeyArray) -> Any:
        state = super().init(key)
        return self._snapshot(state, jnp.arange(self.config.keep) == 0)

    def update(self, state: Any, rollout: Rollout, key: PRNGKeyArray, clock: Clock) -> Any:
        state, metrics = super().update(state, rollout, key, clock)
        before, number = self._taken(clock.rollouts), self._taken(clock.rollouts + 1)
        places = jnp.arange(self.config.keep) == place_for(number, self.config.keep)
        return self._snapshot(state, places & (number > before)), metrics

    def _taken(self, rollouts: Int[Array, ""]) -> Int[Array, ""]:
        return rollouts // max(1, round(self.config.every / self.learner.config.rollout_size))

    def _snapshot(self, state: Any, places: Array) -> Any:
        pool = state.pool
        own = jax.tree.map(lambda x: x[None], self._latest(self.policy(state), pool.members))
        returns = jnp.where(jnp.append(places, False), -jnp.inf, pool.returns)
        members = select(places, own, pool.members)
        return state._replace(pool=pool._replace(members=members, returns=returns))

    def _chances(
        self, returns: Float[Array, " partner"], rollouts: Any
    ) -> Float[Array, " partner"]:
        prioritised = self.config.snapshots == "prioritised"
        return league_chances(
            returns[:-1], self._taken(rollouts) + 1, prioritised, self.config.latest
        )

    def _earnings(self, rollout: Rollout, own: Rollout) -> Float[Array, "time env"]:
        """How much more than the mean of all seats."""
        return own.outcome.reward[..., 0] - rollout.outcome.reward.mean(-1)

    def _worth(self, earned: Float[Array, "time env"]) -> Float[Array, "time env"]:
        return (jnp.sign(earned) + 1) / 2
