"""A gradient step for the critics, one for the actors and one for the temperatures."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.algorithms.sac.config import SACConfig
from covey.algorithms.sac.networks import CentralCritics, Critics, SquashedPolicy, squash
from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep
from covey.core.spec import Continuous
from covey.learning.base import Algorithm, Clock, Workload
from covey.learning.off_policy import replay_for, replay_workload, steps_if
from covey.learning.optimiser import learning_rate
from covey.learning.replay import Batch, ReplayRow
from covey.maths.averages import Mean, Metrics, Shards, explained_variance, masked_mean, single
from covey.maths.batching import select, take, total
from covey.maths.returns import agent_returns
from covey.networks.network import Network
from covey.policies.policy import PerAgent

Loss = tuple[Mean, Metrics]


class SACState(NamedTuple):
    """`optimisers` has the states of the critics', the actor's and the temperatures'."""

    actor: Network
    critics: Critics
    log_temperature: Float[Array, " agent"]
    targets: Critics
    optimisers: tuple[Any, Any, Any]
    updates: Int[Array, ""]
    replay: Any


class ISAC(Algorithm):
    Config = SACConfig
    config: SACConfig
    critics: ClassVar[type[Critics]] = Critics
    actions = (Continuous,)
    abilities = ("value", "discount", "time_limit", "credit", "resume")
    weights = ("actor", "critics", "targets", "log_temperature")

    def __init__(self, config: SACConfig, spec: Any, shards: Shards) -> None:
        super().__init__(config, spec, shards)
        self.middle, self.half = spec.actions.scale
        if spec.turns:
            raise InputError(f"algo.name: {config.name} plays no turn-based game. Use ppo.")
        if not spec.actions.bounded:
            raise InputError(
                f"algo.name: {config.name} squashes its actions into their range, and these have "
                "none. Give them bounds, with a wrapper if need be; or use ppo."
            )
        self.replay, self.idle_rollouts = replay_for(config, spec)

    def init(self, key: PRNGKeyArray) -> SACState:
        config, (actor_key, critic_key) = self.config, jax.random.split(key)
        actor = SquashedPolicy.new(config.network, self.spec, actor_key).network
        critics = self.critics(config.network, self.spec, critic_key)
        temperature = jnp.full(self.spec.agents, jnp.log(config.temperature))
        optimisers: Any = tuple(map(self.optimiser.init, (critics, actor, temperature)))
        row, memory = ReplayRow.blank(self.spec, self.spec.agents), actor.initial_memory(1)
        replay = self.replay.init(row, take(memory, 0), config.num_envs // self.shards.count)
        return SACState(actor, critics, temperature, critics, optimisers, jnp.int32(0), replay)

    def policy(self, state: SACState) -> SquashedPolicy:
        return SquashedPolicy(state.actor, stochastic=True)

    def buffer(self, state: SACState) -> Any:
        return state.replay

    def workload(self) -> Workload:
        return replay_workload(self.config, self.replay, self.idle_rollouts)

    def act(
        self, state: Any, memory: Any, timestep: TimeStep, noise: Array, clock: Clock
    ) -> tuple[Any, Array, None]:
        memory, action = self.policy(state).decide(memory, timestep, noise)
        random = self.spec.actions.stretch(2 * noise - 1)  # type: ignore[union-attr]
        return memory, jnp.where(clock.rollouts <= self.idle_rollouts, random, action), None

    def update(
        self, state: SACState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[SACState, Metrics]:
        reward = self.config.reward_scale * rollout.own_rewards(self.spec)
        replay = self.replay.add(state.replay, rollout, reward)
        critics = state.critics.observe(rollout.timestep, self.shards)
        state = state._replace(
            actor=state.actor.observe(rollout.timestep, self.shards),
            critics=critics,
            targets=select(state.updates == 0, critics, state.targets),
            replay=None,
        )
        step, ready = partial(self._learn, replay, clock), clock.rollouts >= self.idle_rollouts
        state, metrics = steps_if(ready, step, state, key, self.config.updates)
        return state._replace(replay=replay), metrics

    def critic_loss(self, state: SACState, batch: Batch, noise: Array, critics: Critics) -> Loss:
        """Both twins against r + γ [min Q_target(next, a′) − α ln π(a′)], for fresh actions a′."""
        steps, successor = take(batch.rows, np.s_[:-1]), _later(batch.rows.timestep)
        if self.config.network.memory == "none":
            outputs = state.actor(None, successor)[1]
        else:
            outputs = _later(state.actor(batch.memory, batch.rows.timestep)[1])
        soft, _ = self._soft_value(state, state.targets, successor, outputs, noise)
        target = agent_returns(
            *(steps.reward, soft, successor, steps.terminated, jnp.ones_like(steps.terminated)),
            gamma=self.config.gamma,
            lam=0,
            common=self.spec.team_reward == "shared",
        )
        values = critics(steps.timestep, (steps.action - self.middle) / self.half)
        counted = batch.learnable()[..., None] & steps.timestep.alive
        loss = masked_mean(((values - target) ** 2).mean(0), counted)
        return loss, {
            "loss": loss,
            "q_mean": masked_mean(values.mean(0), counted),
            "explained_variance": explained_variance(values.mean(0), target, counted),
        }

    def actor_loss(self, state: SACState, batch: Batch, noise: Array, actor: Network) -> Loss:
        """α ln π − min Q. Every agent's action is fresh, so none answers a stale partner."""
        seen = take(batch.rows.timestep, np.s_[:-1])
        outputs = actor(batch.memory, seen)[1]
        soft, log_density = self._soft_value(state, state.critics, seen, outputs, noise)
        counted = batch.learnable()[..., None] & seen.deciding()
        loss = masked_mean(-soft, counted)
        entropy = jax.vmap(masked_mean, -1)(-log_density, counted)
        return loss, {"policy_loss": loss, "entropy": entropy}

    def temperature_loss(self, entropy: Mean, log_temperature: Array) -> Loss:
        """Its slope is the entropy's excess over its target, whatever α has come to."""
        wanted = self.config.target_entropy * self.spec.actions.shape[0]
        excess = entropy.total - wanted * entropy.weight
        return Mean(log_temperature @ excess, entropy.weight.sum()), {}

    def _soft_value(
        self, state: SACState, critics: Critics, seen: Any, outputs: dict, noise: Array
    ) -> tuple[PerAgent, PerAgent]:
        units, log_density = squash(outputs, noise)
        cost = jnp.where(seen.valued(), jnp.exp(state.log_temperature) * log_density, 0)
        # The gradient of `min` looks for its result again, and is NaN if it now rounds otherwise.
        one, other = critics(seen, units)
        return jnp.where(one < other, one, other) - cost, log_density

    def _learn(
        self, replay: Any, clock: Clock, state: SACState, key: PRNGKeyArray, index: Array
    ) -> tuple[SACState, Metrics]:
        config, minimise, keys = self.config, self.optimiser.minimise, jax.random.split(key)
        batch = self.replay.sample(replay, keys[0], config.batch_size // self.shards.count, index)
        noise = jax.random.uniform(keys[1], (2, *batch.rows.action[1:].shape))
        planned = (clock.total - self.idle_rollouts) * float(config.updates)
        rate, old = learning_rate(config, state.updates, planned), state.optimisers

        loss = partial(self.critic_loss, state, batch, noise[0])
        critics, first, fit = minimise(
            loss, state.critics, old[0], rate * config.critic_lr / config.lr
        )
        loss = partial(self.actor_loss, state._replace(critics=critics), batch, noise[1])
        actor, second, metrics = minimise(loss, state.actor, old[1], rate)
        tuning = partial(self.temperature_loss, metrics["entropy"])
        temperature, third, _ = minimise(tuning, state.log_temperature, old[2], rate)

        targets: Any = optax.incremental_update(critics, state.targets, config.target_tau)
        state = SACState(
            actor, critics, temperature, targets, (first, second, third), state.updates + 1, None
        )
        return state, fit | metrics | {
            "entropy": total(metrics["entropy"]),
            "critic_grad_norm": fit["grad_norm"],
            "temperature": single(jnp.exp(temperature).mean()),
        }


class MASAC(ISAC):
    critics = CentralCritics


def _later(tree: Any) -> Any:
    return take(tree, np.s_[1:])
