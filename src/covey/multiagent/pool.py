"""A learner in one seat, with frozen partners in the others (Anwar et al. 2024).

The parallel environments are split into blocks. Between rollouts, a block draws a partner and a
seat for the learner. Each of its environments switches to them when its next episode begins, and
the block draws again once all have switched. So a block runs at most two partners' networks at a
time, whatever the size of the pool.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core.errors import InputError, blamed_on_setting
from covey.core.rollout import Rollout, TimeStep, blank_timestep
from covey.envs.wrappers import SeatSettings
from covey.learning.base import Algorithm, Clock, Learner, Workload
from covey.maths import choice
from covey.maths.arrays import by_name
from covey.maths.averages import Mean, Metrics, single
from covey.maths.batching import Tree, if_any, select, take
from covey.multiagent.config import PoolConfig
from covey.multiagent.partners import (
    PoolPartners,
    greedy_members,
    play_partner,
    priorities,
    seat_settings,
    split_into_blocks,
)
from covey.multiagent.state import WrappedState
from covey.networks.network import Network
from covey.policies.joint import JointPolicy, join_pair
from covey.policies.messages import has_users_classes
from covey.policies.policy import AbstractPolicy, Action, Noise, Policy, policy_heads


class Pairing(NamedTuple):
    """A partner's index and the learner's seat, for each block or for each environment."""

    partner: Int[Array, "*batch"]
    seat: Int[Array, "*batch"]


class PoolState(NamedTuple):
    """What a pool adds to the learner's state, as `state.pool`.

    Attributes:
        members: The partners' weights, stacked.
        returns: The learner's smoothed return with each partner. It is −∞ until they have played.
        drawn: Each block's latest draw, which its new episodes use.
        earlier: Each block's previous partner, which its older episodes may still have.
        earned: The learner's return so far in each environment's episode.
        taken: Whether each environment has begun an episode since its block's latest draw.
    """

    members: Network
    returns: Float[Array, " partner"]
    drawn: Pairing
    earlier: Int[Array, " block"]
    earned: Float[Array, " env"]
    taken: Bool[Array, " env"]


class PoolCarry(NamedTuple):
    """The learner's carry, the partner's memory, and the pairing of each episode under way."""

    learner: Any
    partner: Any
    pairing: Pairing


class PartnerPool(Learner):
    """A wrapper that trains `learner` in one seat, while a partner from the pool fills the others.

    The learner is shown only its seat, so to the learner the game has a single agent.
    """

    def __init__(self, learner: Algorithm, config: PoolConfig) -> None:
        self.learner = learner
        self.config = config
        self.weights = learner.weights
        self.spec = learner.spec
        self.shards = learner.shards
        self.blocks = config.blocks // self.shards.count
        self.envs = learner.config.num_envs // self.shards.count
        self.greedy = greedy_members(config, getattr(learner, "stochastic", True))
        if learner.needs_all_seats:
            raise InputError(
                f"algo.pool: only one seat learns, so {learner.config.name} has no team. Use iql."
            )
        if self.spec.agents < 2:
            raise InputError("algo.pool.members: this environment has no seat for a partner.")
        if config.seat is not None and config.seat >= self.spec.agents:
            raise InputError(f"algo.pool.seat: the seats are 0 to {self.spec.agents - 1}.")

    # 1. Set up.

    def init(self, key: PRNGKeyArray) -> WrappedState:
        """Return a new state. The members' weights are zero until `inherit` supplies them."""
        learner_key, draw_key = jax.random.split(key)
        network = self.config.network or self.learner.config.network
        shapes = jax.eval_shape(lambda: Network(network, self.spec, policy_heads(self.spec), key))
        returns = jnp.full(self.config.size, -jnp.inf, jnp.float32)
        drawn = self._draw(draw_key, self._probabilities(returns, rollouts=0))
        pool = PoolState(
            members=jax.tree.map(lambda x: jnp.zeros((self.config.stored, *x.shape)), shapes),
            returns=returns,
            drawn=drawn,
            earlier=drawn.partner,
            earned=jnp.zeros(self.envs),
            taken=jnp.zeros(self.envs, bool),
        )

        one_seat = self._timestep_to_learn_from(blank_timestep(self.spec), jnp.int32(0))
        inner = self.learner.with_template_timestep(one_seat).init(learner_key)
        with blamed_on_setting(f"algo.pool: {self.learner.config.name} cannot learn with a pool"):
            self.learner.policy(inner).check_takes([0])
        return WrappedState(inner, pool=pool)

    def inherit(self, sources: Mapping[str, list[AbstractPolicy]]) -> dict[str, Any]:
        members = [by_name(self._acting_network(policy)) for policy in sources["pool.members"]]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *members)
        return self.learner.inherit(sources) | {"pool/members": stacked}

    def _acting_network(self, policy: AbstractPolicy) -> Network:
        """Return a policy's network with only its action heads, so that any two can be stacked."""
        if isinstance(policy, JointPolicy):
            raise InputError(
                "algo.pool.members: that run has a policy for each group. Freeze one with "
                "groups.NAME.play=RUN, or train the member with env.sides=false."
            )
        if type(policy) is not Policy:
            raise InputError(f"algo.pool.members: a {type(policy).__name__} cannot be a partner.")
        if has_users_classes(policy):  # A pool plays all its members' weights as one `Network`.
            name = type(policy.network).__name__
            raise InputError(f"algo.pool: a {name} of your own making cannot be a partner.")
        with blamed_on_setting("algo.pool.members"):
            policy.check_takes([0])
        action_heads = policy_heads(self.spec)
        heads = policy.network.body.heads
        heads = {name: head for name, head in heads.items() if name in action_heads}
        return eqx.tree_at(lambda network: network.body.heads, policy.network, heads)

    def _as_member(self, policy: AbstractPolicy, template: Network) -> Network:
        """Return the learner's policy as a network with the structure of the members'."""
        weights = jax.tree.leaves(self._acting_network(policy))
        return jax.tree.unflatten(jax.tree.structure(template), weights)

    def policy(self, state: WrappedState) -> AbstractPolicy:
        return self.learner.policy(state.inner)

    def workload(self) -> Workload:
        return self.learner.workload()

    def buffer(self, state: WrappedState) -> Any:
        return self.learner.buffer(state.inner)

    def with_partners(self, state: WrappedState, policy: AbstractPolicy) -> AbstractPolicy:
        """Return a policy for evaluation, in which `policy` plays each partner in each seat."""
        members = state.pool.members
        if self.config.latest_self:
            latest = self._as_member(policy, members)
            members = jax.tree.map(lambda x, y: jnp.concatenate([x, y[None]]), members, latest)
        seats = range(self.spec.agents) if self.config.seat is None else [self.config.seat]
        partners = PoolPartners(members, self.config, self.greedy, self.spec)
        return join_pair(policy, partners, tuple((seat,) for seat in seats))

    # 2. Act.

    def reset_options(
        self, state: WrappedState, defaults: Mapping[str, tuple[float, ...]]
    ) -> SeatSettings:
        """Give the partner's seats its settings, and the learner's seat the `defaults`."""
        pairing = self._per_env(state.pool.drawn)
        partner_settings = seat_settings(self.config, defaults, pairing.partner)
        is_learner = self._seat_mask(pairing.seat)
        return {
            name: jnp.where(is_learner, np.array(defaults[name], np.float32), values)
            for name, values in partner_settings.items()
        }

    def initial_carry(self, state: WrappedState, envs: int) -> PoolCarry:
        return PoolCarry(
            learner=take(self.learner.initial_carry(state.inner, envs), np.s_[:, :1]),
            partner=take(state.pool.members, 0).initial_memory(envs),
            pairing=self._per_env(state.pool.drawn),
        )

    def act(
        self, state: WrappedState, memory: PoolCarry, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[PoolCarry, Action, tuple[Any, Pairing]]:
        pool = state.pool
        drawn = self._per_env(pool.drawn)
        pairing = select(timestep.first, drawn, memory.pairing)

        learner_memory, learner_action, extras = self.learner.act(
            state.inner,
            memory.learner,
            _timestep_of_seat(timestep, pairing.seat),
            _of_seat(noise, pairing.seat),
            clock,
        )

        # The earlier partners are run only while some episode that began with them goes on.
        latest_step = self._play_partners(
            state, pool.drawn.partner, memory.partner, timestep, noise
        )
        uses_old_partner = pairing.partner != drawn.partner

        def play_both() -> tuple[Any, Action]:
            earlier_step = self._play_partners(state, pool.earlier, memory.partner, timestep, noise)
            return select(uses_old_partner, earlier_step, latest_step)

        partner_memory, partner_action = if_any(uses_old_partner, play_both, latest_step)
        action = select(self._seat_mask(pairing.seat), learner_action, partner_action)
        return PoolCarry(learner_memory, partner_memory, pairing), action, (extras, pairing)

    def _play_partners(
        self,
        state: WrappedState,
        partners: Int[Array, " block"],
        memory: Any,
        timestep: TimeStep,
        noise: Noise,
    ) -> tuple[Any, Action]:
        """Take one step with each block's partner, in every seat."""
        stored = self.config.stored

        def play_block(
            partner: Int[Array, ""], memory: Any, timestep: TimeStep, noise: Noise
        ) -> tuple[Any, Action]:
            network = take(state.pool.members, jnp.minimum(partner, stored - 1))
            if self.config.size > stored:  # The last partner is the learner's current policy.
                latest = self._as_member(self.policy(state), network)
                network = select(partner == stored, latest, network)
            return play_partner(self.greedy, network, partner, memory, timestep, noise)

        memory, timestep, noise = split_into_blocks((memory, timestep, noise), self.blocks)
        by_block = jax.vmap(play_block)(partners, memory, timestep, noise)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), by_block)

    # 3. Learn, and draw new partners.

    def update(
        self, state: WrappedState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[WrappedState, Metrics]:
        learn_key, draw_key = jax.random.split(key)
        pool = state.pool
        _, pairing = rollout.extras
        learner_rollout = self._rollout_to_learn_from(rollout)
        inner, metrics = self.learner.update(state.inner, learner_rollout, learn_key, clock)

        earned, scores = self._score_episodes(
            pool.earned, rollout, learner_rollout, pairing.partner
        )
        returns = self._smooth(pool.returns, self.shards.sum(scores))
        probabilities = self._probabilities(returns, clock.rollouts)

        # A block draws again once all its environments have begun an episode with the last draw.
        # Comparing partners would not show that, because a draw may repeat the previous partner.
        taken = pool.taken | rollout.timestep.first.any(0)
        redraws = taken.reshape(self.blocks, -1).all(1)
        pool = PoolState(
            members=pool.members,
            returns=returns,
            drawn=select(redraws, self._draw(draw_key, probabilities), pool.drawn),
            earlier=select(redraws, pool.drawn.partner, pool.earlier),
            earned=earned,
            taken=taken & ~self._per_env(redraws),
        )
        metrics = metrics | {
            "pool/returns": scores,
            "pool/probabilities": single(probabilities),
            "pool/shares": Mean(scores.weight, scores.weight.sum()),
        }
        return WrappedState(inner, pool=pool), metrics

    def _rollout_to_learn_from(self, rollout: Rollout) -> Rollout:
        """Return only the learner's seat, so that no partner's step can be learned from."""
        extras, pairing = rollout.extras
        outcome = rollout.outcome._replace(
            successor=self._timestep_to_learn_from(rollout.outcome.successor, pairing.seat),
            reward=_of_seat(rollout.own_rewards(self.spec), pairing.seat),
        )
        return Rollout(
            timestep=self._timestep_to_learn_from(rollout.timestep, pairing.seat),
            carry=rollout.carry.learner,
            action=_of_seat(rollout.action, pairing.seat),
            extras=extras,
            outcome=outcome,
            last_carry=rollout.last_carry.learner,
        )

    def _timestep_to_learn_from(self, timestep: TimeStep, seat: Int[Array, "*batch"]) -> TimeStep:
        """Return the learner's seat of a time step.

        A dead agent that shares the team's reward usually bootstraps from its living teammates'
        values, but frozen partners have no value head. So a dead learner counts as alive and
        waiting, and its value is learned.
        """
        timestep = _timestep_of_seat(timestep, seat)
        team_reward = self.spec.team_reward
        shares_reward = team_reward == "shared" or (self.learner.team and team_reward is not None)
        if not shares_reward:
            return timestep
        dead = ~timestep.has_value()
        waiting = dead if timestep.waiting is None else dead | timestep.waiting
        return timestep._replace(alive=timestep.alive | dead, waiting=waiting)

    def _score_episodes(
        self,
        earned: Float[Array, " env"],
        rollout: Rollout,
        learner_rollout: Rollout,
        partner: Int[Array, "time env"],
    ) -> tuple[Float[Array, " env"], Mean]:
        """Return the running returns, and each partner's mean score in the episodes that ended."""

        def accumulate(earned: Array, step: tuple[Array, Array]) -> tuple[Array, Array]:
            first, reward = step
            earned = jnp.where(first, 0, earned) + reward
            return earned, earned

        rewards = self._scored_rewards(rollout, learner_rollout)
        earned, running_returns = jax.lax.scan(
            accumulate, earned, (rollout.timestep.first, rewards)
        )
        # A step at which no episode ends gets the index −1, whose one-hot row is all zeros.
        ended_with = jnp.where(rollout.outcome.ended, partner, -1).ravel()
        ended_with = jax.nn.one_hot(ended_with, self.config.size)
        score_sums = self._episode_score(running_returns).ravel() @ ended_with
        return earned, Mean(score_sums, ended_with.sum(0))

    def _smooth(self, returns: Float[Array, " partner"], scores: Mean) -> Float[Array, " partner"]:
        """Move the returns of the partners that finished an episode towards their new scores."""
        smoothing = self.config.smoothing
        smoothed = smoothing * returns + (1 - smoothing) * scores.value
        smoothed = jnp.where(jnp.isfinite(returns), smoothed, scores.value)
        return jnp.where(scores.weight > 0, smoothed, returns)

    def _draw(self, key: PRNGKeyArray, probabilities: Float[Array, " partner"]) -> Pairing:
        """Draw a partner and a seat for each block."""
        partner_noise, seat_noise = jax.random.uniform(key, (2, self.blocks))
        seat = (seat_noise * self.spec.agents).astype(int)
        if self.config.seat is not None:
            seat = jnp.full_like(seat, self.config.seat)
        return Pairing(choice.sample(probabilities, partner_noise), seat)

    def _per_env(self, per_block: Tree) -> Tree:
        return jax.tree.map(lambda x: jnp.repeat(x, self.envs // self.blocks), per_block)

    def _seat_mask(self, seat: Int[Array, " env"]) -> Bool[Array, "env agent"]:
        return seat[:, None] == jnp.arange(self.spec.agents)

    # A league overrides these three methods.

    def _probabilities(
        self, returns: Float[Array, " partner"], rollouts: Array | int
    ) -> Float[Array, " partner"]:
        """Return the probability of drawing each partner, after this number of rollouts."""
        return priorities(returns, self.config.beta)

    def _scored_rewards(
        self, rollout: Rollout, learner_rollout: Rollout
    ) -> Float[Array, "time env"]:
        """Return the rewards whose sum over an episode measures how well the learner did."""
        outcome = learner_rollout.outcome
        return outcome.reward[..., 0] if self.spec.opposed else outcome.team_reward

    def _episode_score(self, returns: Float[Array, "time env"]) -> Float[Array, "time env"]:
        """Return the score of episodes with these sums of `_scored_rewards`."""
        return returns


def _of_seat(tree: Tree, seat: Int[Array, "*batch"]) -> Tree:
    """Return one seat's part of arrays [*batch, agent, ...], with an agent axis of size 1."""

    def gather(array: Array) -> Array:
        index = seat.reshape(seat.shape + (1,) * (array.ndim - seat.ndim))
        return jnp.take_along_axis(array, index, axis=seat.ndim, mode="promise_in_bounds")

    return jax.tree.map(gather, tree)


def _timestep_of_seat(timestep: TimeStep, seat: Int[Array, "*batch"]) -> TimeStep:
    """Return one seat's part of a time step. Its global state still covers all the agents."""
    one_seat = timestep.map_agents(lambda x: _of_seat(x, seat))
    return one_seat._replace(state=timestep.global_state(), seat=seat[..., None])
