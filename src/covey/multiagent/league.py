"""A league: a pool of the learner's past selves (Heinrich et al. 2015; Vinyals et al. 2019)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core.rollout import Rollout
from covey.learning.base import Clock
from covey.maths.averages import Metrics
from covey.maths.batching import select, take
from covey.multiagent.pool import PartnerPool
from covey.multiagent.state import WrappedState


class League(PartnerPool):
    """A pool whose members are snapshots of the learner, starting with the untrained policy.

    The pool's `returns` are mean scores, where a win counts 1, a draw ½ and a loss 0.
    """

    def init(self, key: PRNGKeyArray) -> WrappedState:
        first_slot = jnp.arange(self.config.keep) == 0
        return self._store_snapshot(super().init(key), first_slot)

    def update(
        self, state: WrappedState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[WrappedState, Metrics]:
        state, metrics = super().update(state, rollout, key, clock)
        number = self._latest_snapshot(clock.rollouts + 1)
        is_due = number > self._latest_snapshot(clock.rollouts)
        slot = jnp.arange(self.config.keep) == reservoir_slot(number, self.config.keep)
        return self._store_snapshot(state, slot & is_due), metrics

    def _latest_snapshot(self, rollouts: Array | int) -> Array | int:
        """Return the number of the latest snapshot after these rollouts. The first is number 0."""
        period = max(1, round(self.config.every / self.learner.config.rollout_size))
        return rollouts // period

    def _store_snapshot(self, state: WrappedState, slots: Bool[Array, " slot"]) -> WrappedState:
        """Copy the learner's policy into the marked slots, and mark those slots as unplayed."""
        pool = state.pool
        snapshot = take(self._as_member(self.policy(state), pool.members), None)
        replaced = jnp.append(slots, False)  # The last partner is the current policy.
        pool = pool._replace(
            members=select(slots, snapshot, pool.members),
            returns=jnp.where(replaced, -jnp.inf, pool.returns),
        )
        return state._replace(pool=pool)

    def _probabilities(
        self, returns: Float[Array, " partner"], rollouts: Array | int
    ) -> Float[Array, " partner"]:
        count = self._latest_snapshot(rollouts) + 1
        prioritised = self.config.snapshots == "prioritised"
        return league_probabilities(returns[:-1], count, prioritised, self.config.latest)

    def _scored_rewards(
        self, rollout: Rollout, learner_rollout: Rollout
    ) -> Float[Array, "time env"]:
        """Return how much more the learner earned than the mean of all the seats."""
        return learner_rollout.outcome.reward[..., 0] - rollout.outcome.reward.mean(-1)

    def _episode_score(self, returns: Float[Array, "time env"]) -> Float[Array, "time env"]:
        return (jnp.sign(returns) + 1) / 2


def league_probabilities(
    scores: Float[Array, " slot"], count: Array | int, prioritised: bool, latest: float
) -> Float[Array, " slot+1"]:
    """Return the probability of drawing each snapshot, and last that of the current policy.

    Args:
        scores: The learner's mean score against each snapshot. An unplayed one has −∞.
        count: The number of snapshots so far. Later slots are empty.
        prioritised: Whether to draw in proportion to (1 − score)², and not uniformly.
        latest: The probability of drawing the current policy.
    """
    filled = jnp.arange(len(scores)) < count
    scores = jnp.where(jnp.isfinite(scores), scores, 0.5)
    hardness = (1 - scores) ** 2 * filled
    # If the learner always beats every snapshot, they are drawn uniformly.
    weights = jnp.where(prioritised & (hardness.sum() > 0), hardness, filled)
    return jnp.append((1 - latest) * weights / weights.sum(), latest)


def reservoir_slot(number: Array | int, keep: int) -> Int[Array, ""]:
    """Return the slot for the snapshot with this number. At `keep` or more, it is discarded.

    This is reservoir sampling (Vitter 1985). Fictitious play needs a uniform sample of all past
    policies, which keeping only the newest would not give.
    """
    key = jax.random.fold_in(jax.random.key(0), number)
    random_slot = jax.random.randint(key, (), 0, number + 1)
    return jnp.where(number < keep, number, random_slot)
