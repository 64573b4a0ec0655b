"""A learner in one seat, with frozen partners in the others (Anwar et al. 2024).

Each block of environments draws a partner and a seat between rollouts, and each environment takes
them up when its next episode begins. So a block has at most two partners at a time, whatever the
size of the pool.
"""

from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core.errors import InputError, blamed_on_setting
from covey.core.rollout import Rollout, TimeStep
from covey.core.spec import EnvSpec
from covey.envs.wrappers import Seats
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
)
from covey.networks.network import Network
from covey.policies.joint import JointPolicy, join_pair
from covey.policies.messages import has_users_classes
from covey.policies.policy import AbstractPolicy, Action, Noise, Policy, policy_heads


class Pairing(NamedTuple):
    """Who plays: a partner's index, and the learner's seat. For each block or environment."""

    partner: Int[Array, " place"]
    seat: Int[Array, " place"]


class PoolState(NamedTuple):
    """The `pool` of the learner's state.

    Attributes:
        members: The partners' weights, stacked.
        returns: The smoothed return with each partner; −∞ until it has been played.
        drawn: What each block's new episodes take up. Older ones may have its `earlier` partner.
        earned: The return so far of each environment's episode.
        taken: Whether each environment has begun an episode since its block's draw.
    """

    members: Network
    returns: Float[Array, " partner"]
    drawn: Pairing
    earlier: Int[Array, " block"]
    earned: Float[Array, " env"]
    taken: Bool[Array, " env"]


class PoolCarry(NamedTuple):
    learner: Any
    partner: Any
    pairing: Pairing


class PartnerPool(Learner):
    """To `learner`, the game has one agent: itself, in whichever seat."""

    def __init__(self, learner: Algorithm, config: PoolConfig) -> None:
        self.learner, self.config, self.weights = learner, config, learner.weights
        self.spec, self.shards = learner.spec, learner.shards
        self.size = config.size
        self.blocks = self.config.blocks // self.shards.count
        self.envs = learner.config.num_envs // self.shards.count
        if self.spec.agents < 2:
            raise InputError("algo.pool.members: this environment has no seat for a partner.")
        self.greedy = greedy_members(config, getattr(learner, "stochastic", True))
        if (self.config.seat or 0) >= self.spec.agents:
            raise InputError(f"algo.pool.seat: the seats are 0 to {self.spec.agents - 1}.")

    def init(self, key: PRNGKeyArray) -> Any:
        """The members' weights are left at zero, for `inherit`."""
        own_key, draw_key = jax.random.split(key)
        network = self.config.network or self.learner.config.network
        like = jax.eval_shape(lambda: Network(network, self.spec, policy_heads(self.spec), key))
        members = jax.tree.map(lambda x: jnp.zeros((self.config.stored, *x.shape)), like)
        returns = jnp.full(self.size, -jnp.inf, jnp.float32)
        drawn = self._draw(draw_key, self._chances(returns, 0))
        pool = PoolState(
            members, returns, drawn, drawn.partner, jnp.zeros(self.envs), jnp.zeros(self.envs, bool)
        )
        state = self.learner.init(own_key)._replace(pool=pool)
        with blamed_on_setting(f"algo.pool: {self.learner.config.name} cannot learn with a pool"):
            self.policy(state).check_takes([0])
        return state

    def inherit(self, sources: Mapping[str, list[AbstractPolicy]]) -> dict[str, Any]:
        members = [self._acting_part(policy) for policy in sources["pool.members"]]
        stacked = jax.tree.map(lambda *leaves: np.stack(leaves), *map(by_name, members))
        return self.learner.inherit(sources) | {"pool/members": stacked}

    def initial_carry(self, state: Any, envs: int) -> PoolCarry:
        own = take(self.learner.initial_carry(state, envs), (slice(None), slice(1)))
        return PoolCarry(
            own, take(state.pool.members, 0).initial_memory(envs), self._spread(state.pool.drawn)
        )

    def policy(self, state: Any) -> AbstractPolicy:
        return self.learner.policy(state)

    def workload(self) -> Workload:
        return self.learner.workload()

    def reset_options(self, state: Any, own: Mapping[str, tuple[float, ...]]) -> Seats:
        """Each seat's settings for new episodes: the partner's, or else the environment's `own`."""
        partner, seat = self._spread(state.pool.drawn)
        return seat_settings(self.config, own, partner, self._sits(seat))

    def act(
        self, state: Any, memory: PoolCarry, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[PoolCarry, Action, tuple]:
        drawn = self._spread(state.pool.drawn)
        pairing = select(timestep.first, drawn, memory.pairing)
        seen, own_noise = _from_seat(timestep, pairing.seat), _of_seat(noise, pairing.seat)
        own_memory, own_action, extras = self.learner.act(
            state, memory.learner, seen, own_noise, clock
        )

        def play(partners: Int[Array, " block"]) -> tuple[Any, Action]:
            return self._play_partners(state, partners, (memory.partner, timestep, noise))

        played, behind = play(state.pool.drawn.partner), pairing.partner != drawn.partner
        partner_memory, action = if_any(
            behind, lambda: select(behind, play(state.pool.earlier), played), played
        )
        action = select(self._sits(pairing.seat), own_action, action)
        return PoolCarry(own_memory, partner_memory, pairing), action, (extras, pairing)

    def update(
        self, state: Any, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[Any, Metrics]:
        learn_key, draw_key = jax.random.split(key)
        own = _own_rollout(rollout, self.spec, self.learner.team)
        pairing, pool = rollout.extras[1], state.pool
        state, metrics = self.learner.update(state._replace(pool=None), own, learn_key, clock)

        earned, scores = self._score(pool.earned, rollout, own, pairing.partner)
        new, keep = self.shards.sum(scores), self.config.smoothing
        smoothed = keep * pool.returns + (1 - keep) * new.value
        smoothed = jnp.where(jnp.isfinite(pool.returns), smoothed, new.value)
        returns = jnp.where(new.weight > 0, smoothed, pool.returns)
        chances = self._chances(returns, clock.rollouts)

        # A draw lasts until all have taken it up, whether or not it names the same partner again.
        taken = pool.taken | rollout.timestep.first.any(0)
        ready = taken.reshape(self.blocks, -1).all(1)
        moved_on = (self._draw(draw_key, chances), pool.drawn.partner)
        drawn, earlier = select(ready, moved_on, (pool.drawn, pool.earlier))
        shares = Mean(scores.weight, scores.weight.sum())
        metrics |= {
            "pool/returns": scores,
            "pool/probabilities": single(chances),
            "pool/shares": shares,
        }
        pool = PoolState(
            pool.members, returns, drawn, earlier, earned, taken & ~self._spread(ready)
        )
        return state._replace(pool=pool), metrics

    def with_partners(self, state: Any, policy: AbstractPolicy) -> AbstractPolicy:
        members = state.pool.members
        if self.config.latest_self:
            latest = self._latest(policy, members)
            members = jax.tree.map(lambda x, own: jnp.concatenate([x, own[None]]), members, latest)
        seats = range(self.spec.agents) if self.config.seat is None else [self.config.seat]
        partners = PoolPartners(members, self.config, self.greedy, self.spec)
        return join_pair(policy, partners, tuple((seat,) for seat in seats))

    def _play_partners(
        self, state: Any, partners: Int[Array, " block"], inputs: tuple[Any, TimeStep, Noise]
    ) -> tuple[Any, Action]:
        """One step of each block's partner, in every seat."""
        count = self.config.stored

        def play(
            partner: Array, memory: Any, timestep: TimeStep, noise: Noise
        ) -> tuple[Any, Action]:
            network = take(state.pool.members, jnp.minimum(partner, count - 1))
            if self.size > count:
                network = select(
                    partner == count, self._latest(self.policy(state), network), network
                )
            return play_partner(self.greedy, network, partner, memory, timestep, noise)

        size = self.envs // self.blocks
        inputs = jax.tree.map(lambda x: x.reshape(self.blocks, size, *x.shape[1:]), inputs)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.vmap(play)(partners, *inputs))

    def _acting_part(self, policy: AbstractPolicy) -> Network:
        """The weights without other heads, so that the policies of all algorithms look alike."""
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
        heads = {k: v for k, v in policy.network.body.heads.items() if k in policy_heads(self.spec)}
        return eqx.tree_at(lambda network: network.body.heads, policy.network, heads)

    def _latest(self, policy: AbstractPolicy, like: Network) -> Network:
        """The learner's weights, as a member."""
        weights = jax.tree.leaves(self._acting_part(policy))
        return jax.tree.unflatten(jax.tree.structure(like), weights)

    def _chances(
        self, returns: Float[Array, " partner"], rollouts: Any
    ) -> Float[Array, " partner"]:
        return priorities(returns, self.config.beta)

    def _earnings(self, rollout: Rollout, own: Rollout) -> Float[Array, "time env"]:
        return own.outcome.reward[..., 0] if self.spec.opposed else own.outcome.team_reward

    def _worth(self, earned: Float[Array, "time env"]) -> Float[Array, "time env"]:
        """What an episode with these earnings counts for."""
        return earned

    def _score(
        self,
        earned: Float[Array, " env"],
        rollout: Rollout,
        own: Rollout,
        partner: Int[Array, "time env"],
    ) -> tuple[Float[Array, " env"], Mean]:
        """The earnings so far, and each partner's mean worth over the episodes that ended."""
        outcome, reward = own.outcome, self._earnings(rollout, own)

        def add(earned: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            earned = jnp.where(now[0], 0, earned) + now[1]
            return earned, earned

        earned, so_far = jax.lax.scan(add, earned, (own.timestep.first, reward))
        counted = jax.nn.one_hot(jnp.where(outcome.ended, partner, -1).ravel(), self.size)
        return earned, Mean(self._worth(so_far).ravel() @ counted, counted.sum(0))

    def _draw(self, key: PRNGKeyArray, chances: Float[Array, " partner"]) -> Pairing:
        who, where = jax.random.uniform(key, (2, self.blocks))
        seat = (where * self.spec.agents).astype(int)
        if self.config.seat is not None:
            seat = jnp.full_like(seat, self.config.seat)
        return Pairing(choice.sample(chances, who), seat)

    def _spread(self, by_block: Tree) -> Tree:
        return jax.tree.map(lambda x: jnp.repeat(x, self.envs // self.blocks), by_block)

    def _sits(self, seat: Int[Array, " env"]) -> Bool[Array, "env agent"]:
        return seat[:, None] == jnp.arange(self.spec.agents)


def _of_seat(tree: Tree, seat: Int[Array, "*batch"]) -> Tree:
    """One seat's part of arrays [*batch, agent, ...], with an agent axis of size 1."""

    def gather(x: Array) -> Array:
        index = seat.reshape(seat.shape + (1,) * (x.ndim - seat.ndim))
        return jnp.take_along_axis(x, index, axis=seat.ndim, mode="promise_in_bounds")

    return jax.tree.map(gather, tree)


def _from_seat(timestep: TimeStep, seat: Int[Array, "*batch"]) -> TimeStep:
    own = timestep.map_agents(lambda x: _of_seat(x, seat))
    return own._replace(state=timestep.global_state(), seat=seat[..., None])


def in_seat(timestep: TimeStep, seat: Int[Array, "*batch"], spec: EnvSpec, team: bool) -> TimeStep:
    """What the learner learns from.

    There is no living teammate's value for a dead learner to take. So if it still shares the
    reward, it counts as waiting, and its own value is learned.
    """
    seen = _from_seat(timestep, seat)
    if spec.team_reward == "shared" or (team and spec.team_reward):
        out = ~seen.valued()
        waiting = out if seen.waiting is None else out | seen.waiting
        return seen._replace(alive=seen.alive | out, waiting=waiting)
    return seen


def _own_rollout(rollout: Rollout, spec: EnvSpec, team: bool) -> Rollout:
    """The learner's seat alone, so that no partner's step can be learned from."""
    (extras, (_, seat)), outcome = rollout.extras, rollout.outcome
    own = partial(in_seat, seat=seat, spec=spec, team=team)
    reward, action = _of_seat((rollout.own_rewards(spec), rollout.action), seat)
    outcome = outcome._replace(successor=own(outcome.successor), reward=reward)
    carry, last_carry = rollout.carry.learner, rollout.last_carry.learner
    return Rollout(own(rollout.timestep), carry, action, extras, outcome, last_carry)
