"""PPO in one seat, with frozen partners in the others (Anwar et al. 2024).

Each block of environments draws a partner and a seat between rollouts, and each environment takes
them up when its next episode begins. So a block has at most two partners at a time, whatever the
size of the pool.
"""

from collections.abc import Mapping
from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.core import choice
from covey.core.averages import Mean, Means, single
from covey.core.batching import Tree, if_any, select, take
from covey.core.errors import InputError
from covey.core.rollout import Percept, Rollout
from covey.learners.partners import priorities
from covey.learners.ppo import PPOLearner, PPOState, policy_heads
from covey.learners.protocol import Clock, Workload
from covey.networks.network import Network
from covey.networks.policy import Action, Noise, Policy, choose


class Pairing(NamedTuple):
    """Who plays: a partner's index, and the learner's seat. For each block or environment."""

    partner: Int[Array, " place"]
    seat: Int[Array, " place"]


class PoolState(NamedTuple):
    """The pool's part of PPO's state.

    Attributes:
        members: The partners' weights, stacked.
        returns: The smoothed return with each partner; −∞ until it has been played.
        drawn: What each block's new episodes take up. Older ones may have its `earlier` partner.
        earned: The return so far of each environment's episode.
    """

    members: Network
    returns: Float[Array, " partner"]
    drawn: Pairing
    earlier: Int[Array, " block"]
    earned: Float[Array, " env"]


class PoolMemory(NamedTuple):
    learner: Any
    partner: Any
    pairing: Pairing


def acting_part(network: Network) -> Network:
    """The weights without a value head, so that the policies of all algorithms look alike."""
    heads = {name: head for name, head in network.body.heads.items() if name != "value"}
    return eqx.tree_at(lambda network: network.body.heads, network, heads)


class PoolLearner:
    """See `Learner`. To `ppo`, the game has one agent: the learner, in whichever seat."""

    weights: ClassVar[tuple[str, ...]] = PPOLearner.weights

    def __init__(self, ppo: PPOLearner) -> None:
        self.ppo, self.spec, self.shards, self.config = ppo, ppo.spec, ppo.shards, ppo.config.pool
        self.size = len(self.config.members) + self.config.latest_self
        self.blocks = self.config.blocks // self.shards.count
        self.envs = ppo.config.num_envs // self.shards.count
        if self.spec.agents < 2:
            raise InputError("algo.pool.members: this environment has no seat for a partner.")
        if (self.config.seat or 0) >= self.spec.agents:
            raise InputError(f"algo.pool.seat: the seats are 0 to {self.spec.agents - 1}.")

    def init(self, key: PRNGKeyArray) -> PPOState:
        """The members' weights are left at zero, for `covey.train` to fill in."""
        ppo_key, draw_key = jax.random.split(key)
        network = self.config.network or self.ppo.config.network
        like = jax.eval_shape(lambda: Network(network, self.spec, policy_heads(self.spec), key))
        members = jax.tree.map(lambda x: jnp.zeros((len(self.config.members), *x.shape)), like)
        returns = jnp.full(self.size, -jnp.inf, jnp.float32)
        drawn = self._draw(draw_key, priorities(returns, self.config.beta))
        pool = PoolState(members, returns, drawn, drawn.partner, jnp.zeros(self.envs))
        return self.ppo.init(ppo_key)._replace(pool=pool)

    def initial_memory(self, state: PPOState, envs: int) -> PoolMemory:
        own = take(self.ppo.initial_memory(state, envs), (slice(None), slice(1)))
        return PoolMemory(
            own, take(state.pool.members, 0).initial_memory(envs), self._spread(state.pool.drawn)
        )

    def policy(self, state: PPOState) -> Policy:
        return self.ppo.policy(state)

    def workload(self) -> Workload:
        return self.ppo.workload()

    def seats(
        self, state: PPOState, own: Mapping[str, tuple[float, ...]]
    ) -> dict[str, Float[Array, "env agent"]]:
        """Each seat's settings for new episodes: the partner's, or else the environment's `own`."""
        settings = [member.setting for member in self.config.members] + [{}]
        partner, seat = self._spread(state.pool.drawn)
        seats = {}
        for name, by_seat in own.items():
            # None, which stands for a setting drawn at random, becomes NaN.
            table = np.array([[s.get(name, x) for x in by_seat] for s in settings], np.float32)
            seats[name] = jnp.where(self._sits(seat), table[-1], jnp.asarray(table)[partner])
        return seats

    def act(
        self, state: PPOState, memory: PoolMemory, percept: Percept, noise: Noise, clock: Clock
    ) -> tuple[PoolMemory, Action, tuple]:
        drawn = self._spread(state.pool.drawn)
        pairing = select(percept.first, drawn, memory.pairing)
        seen, own_noise = _from_seat(percept, pairing.seat), _of_seat(noise, pairing.seat)
        own_memory, own_action, extras = self.ppo.act(state, memory.learner, seen, own_noise, clock)

        def play(partners: Int[Array, " block"]) -> tuple[Any, Action]:
            return self._play_partners(state, partners, (memory.partner, percept, noise))

        played, behind = play(state.pool.drawn.partner), pairing.partner != drawn.partner
        partner_memory, action = if_any(
            behind, lambda: select(behind, play(state.pool.earlier), played), played
        )
        action = select(self._sits(pairing.seat), own_action, action)
        return PoolMemory(own_memory, partner_memory, pairing), action, (extras, pairing)

    def update(
        self, state: PPOState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[PPOState, Means]:
        learn_key, draw_key = jax.random.split(key)
        own, pairing, pool = _own_rollout(rollout), rollout.extras[1], state.pool
        ppo, figures = self.ppo.update(state._replace(pool=None), own, learn_key, clock)

        earned, scores = self._score(pool.earned, own, pairing.partner)
        new, keep = self.shards.sum(scores), self.config.smoothing
        smoothed = keep * pool.returns + (1 - keep) * new.value
        smoothed = jnp.where(jnp.isfinite(pool.returns), smoothed, new.value)
        returns = jnp.where(new.weight > 0, smoothed, pool.returns)
        chances = priorities(returns, self.config.beta)

        behind = pairing.partner[-1] != self._spread(pool.drawn).partner
        ready = ~(behind & ~rollout.outcome.ended[-1]).reshape(self.blocks, -1).any(1)
        moved_on = (self._draw(draw_key, chances), pool.drawn.partner)
        drawn, earlier = select(ready, moved_on, (pool.drawn, pool.earlier))
        figures |= {"pool/returns": scores, "pool/probabilities": single(chances)}
        return ppo._replace(pool=PoolState(pool.members, returns, drawn, earlier, earned)), figures

    def _play_partners(
        self, state: PPOState, partners: Int[Array, " block"], inputs: tuple[Any, Percept, Noise]
    ) -> tuple[Any, Action]:
        """One step of each block's partner, in every seat."""
        count = len(self.config.members)
        greedy = jnp.array([member.greedy for member in self.config.members] + [False])

        def play(partner: Array, memory: Any, percept: Percept, noise: Noise) -> tuple[Any, Action]:
            network = take(state.pool.members, jnp.minimum(partner, count - 1))
            if self.config.latest_self:
                latest = jax.tree.leaves(acting_part(state.model.actor))
                latest = jax.tree.unflatten(jax.tree.structure(network), latest)
                network = select(partner == count, latest, network)
            memory, outputs = network.step(memory, percept)
            best, sampled = (choose(outputs, percept.legal, each) for each in (None, noise))
            return memory, jnp.where(greedy[partner], best, sampled)

        size = self.envs // self.blocks
        inputs = jax.tree.map(lambda x: x.reshape(self.blocks, size, *x.shape[1:]), inputs)
        return jax.tree.map(lambda x: jax.lax.collapse(x, 0, 2), jax.vmap(play)(partners, *inputs))

    def _score(
        self, earned: Float[Array, " env"], own: Rollout, partner: Int[Array, "time env"]
    ) -> tuple[Float[Array, " env"], Mean]:
        """The returns so far, and each partner's mean over the episodes that ended."""
        outcome = own.outcome
        reward = outcome.reward[..., 0] if self.spec.team_reward is None else outcome.team_reward

        def add(earned: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
            earned = jnp.where(now[0], 0, earned) + now[1]
            return earned, earned

        earned, so_far = jax.lax.scan(add, earned, (own.percept.first, reward))
        counted = jax.nn.one_hot(jnp.where(outcome.ended, partner, -1).ravel(), self.size)
        return earned, Mean(so_far.ravel() @ counted, counted.sum(0))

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


def _from_seat(percept: Percept, seat: Int[Array, "*batch"]) -> Percept:
    own = _of_seat(percept._replace(state=None, first=None), seat)  # type: ignore[arg-type]
    return own._replace(state=percept.global_state(), first=percept.first, seat=seat[..., None])


def _own_rollout(rollout: Rollout) -> Rollout:
    """The learner's seat alone, so that no partner's step can be learned from."""
    (extras, (_, seat)), outcome = rollout.extras, rollout.outcome
    outcome = outcome._replace(
        successor=_from_seat(outcome.successor, seat), reward=_of_seat(outcome.reward, seat)
    )
    percept, action = _from_seat(rollout.percept, seat), _of_seat(rollout.action, seat)
    memory, last_memory = rollout.memory.learner, rollout.last_memory.learner
    return Rollout(percept, memory, action, extras, outcome, last_memory)
