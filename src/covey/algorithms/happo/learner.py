"""HAPPO's update: the agents' actors learn one after another, and then the team's critic.

Each agent runs PPO with its advantages multiplied by M, the product of the probability ratios of
the agents that were updated before it. So each agent responds to its teammates' new policies.
"""

from functools import partial
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.algorithms.happo.config import HAPPOConfig
from covey.algorithms.mappo import MAPPO
from covey.algorithms.ppo.learner import (
    PPOSamples,
    PPOState,
    clipped_value_loss,
    policy_terms,
    standardise,
)
from covey.core.rollout import TimeStep
from covey.core.spec import EnvSpec
from covey.learning.base import Clock, Workload
from covey.maths.averages import Mean, Metrics, Shards, masked_mean, single
from covey.maths.batching import take, total
from covey.networks.critics import ActorCritic, central
from covey.networks.network import Network
from covey.networks.normaliser import RunningNormaliser
from covey.policies.policy import Action, PerAgent, assess, head_entropy


class TeamCritic(eqx.Module):
    """A critic that gives the whole team one value. It is run for the first seat only."""

    inner: Any

    def initial_memory(self, envs: int) -> Any:
        return take(self.inner.initial_memory(envs), np.s_[:, :1])

    def __call__(self, memory: Any, timestep: TimeStep) -> tuple[Any, dict[str, Array]]:
        memory, outputs = self.inner(memory, self._first_seat(timestep))
        return memory, {"value": jnp.broadcast_to(outputs["value"], timestep.alive.shape)}

    def observe(self, timestep: TimeStep, shards: Shards) -> "TeamCritic":
        return TeamCritic(self.inner.observe(self._first_seat(timestep), shards))

    def _first_seat(self, timestep: TimeStep) -> TimeStep:
        """Return the critic's input. Its one seat stands for the team, so it is always alive."""
        timestep = timestep._replace(state=timestep.global_state()).of_seats((0,))
        always = jnp.ones_like(timestep.alive)
        return central(self.inner, timestep._replace(alive=always, waiting=~always))


class SequentialUpdate(NamedTuple):
    """What each agent's update passes on to the next agent's.

    Attributes:
        actor: All the agents' networks, stacked.
        optimisers: Their optimisers' states, stacked.
        factor: M, the product of the probability ratios of the agents that have been updated.
    """

    actor: Network
    optimisers: Any
    factor: Float[Array, "time env 1"]


class ActorSamples(NamedTuple):
    """One agent's sequences, with an agent axis of size 1. The advantages include M."""

    timestep: TimeStep
    action: Action
    log_probability: PerAgent
    advantage: PerAgent


class HAPPO(MAPPO):
    """Heterogeneous-agent PPO. `state.optimiser` has the actors' states, and then the critic's."""

    Config = HAPPOConfig

    def __init__(self, config: HAPPOConfig, spec: EnvSpec, shards: Shards) -> None:
        super().__init__(config, spec, shards)
        self.require_team()

    def make_critic(self, key: PRNGKeyArray) -> Any:
        """Return MAPPO's critic, without the inputs that differ from agent to agent."""
        changes = {
            "shared": True,
            "agent_id": False,
            "previous_action": False,
            "previous_reward": False,
        }
        network = self.config.network.model_copy(update=changes)
        config = self.config.model_copy(update={"network": network})
        return TeamCritic(MAPPO(config, self.spec).make_critic(key))

    def init(self, key: PRNGKeyArray) -> PPOState:
        state = super().init(key)
        one_optimiser = self.optimiser.init(_actor_of(state.model.actor, 0))
        actor_optimisers = jax.tree.map(lambda x: jnp.stack([x] * self.spec.agents), one_optimiser)
        critic_optimiser = self.optimiser.init(_without_actor(state.model))
        # The team has one value, and so one set of statistics.
        value_scaler = RunningNormaliser.identity() if self.config.standardise_values else None
        return state._replace(
            optimiser=(actor_optimisers, critic_optimiser), value_scaler=value_scaler
        )

    def workload(self) -> Workload:
        workload = super().workload()
        return workload._replace(updates=workload.updates * (self.spec.agents + 1))

    def fit(
        self, state: PPOState, start: Any, samples: PPOSamples, key: PRNGKeyArray, clock: Clock
    ) -> tuple[PPOState, Metrics]:
        """Update the actors in a random order, and then the critic."""
        keys = jax.random.split(key, self.spec.agents + 2)
        order_key = keys[0]
        critic_key = keys[1]
        agent_keys = keys[2:]
        optimisers: Any = state.optimiser
        actor_optimisers, critic_optimiser = optimisers
        actor_memory, _ = start

        advantage = standardise(samples.advantage, samples.timestep.deciding(), self.shards)
        samples = samples._replace(advantage=advantage)

        # Each shard has a different key, and the sum gives them all the same order.
        order = jnp.argsort(self.shards.sum(jax.random.uniform(order_key, [self.spec.agents])))
        factor = jnp.ones_like(advantage[..., :1])
        updated, actor_metrics = jax.lax.scan(
            partial(self._update_agent, actor_memory, samples, clock),
            SequentialUpdate(state.model.actor, actor_optimisers, factor),
            (order, agent_keys),
        )
        state = state._replace(model=state.model._replace(actor=updated.actor))

        critic, critic_optimiser, critic_metrics = self.descend(
            partial(self._critic_loss, state),
            _without_actor(state.model),
            critic_optimiser,
            (start, samples),
            critic_key,
            clock,
        )
        critic_metrics["critic_grad_norm"] = critic_metrics["grad_norm"]
        state = state._replace(
            model=critic._replace(actor=updated.actor),
            optimiser=(updated.optimisers, critic_optimiser),
        )
        return state, critic_metrics | total(actor_metrics)

    def _update_agent(
        self,
        start: Any,
        samples: PPOSamples,
        clock: Clock,
        before: SequentialUpdate,
        inputs: tuple[Int[Array, ""], PRNGKeyArray],
    ) -> tuple[SequentialUpdate, Metrics]:
        """Run all the epochs of one agent, and multiply M by its new probability ratio."""
        agent, key = inputs
        memory = take(start, np.s_[:, agent, None])
        timestep = _timestep_of(samples.timestep, agent)
        action = samples.action[:, :, agent, None]
        old_log_probability = samples.log_probability[:, :, agent, None]
        advantage = before.factor * samples.advantage[:, :, agent, None]

        actor, optimiser, metrics = self.descend(
            self._actor_loss,
            _actor_of(before.actor, agent),
            take(before.optimisers, agent),
            (memory, ActorSamples(timestep, action, old_log_probability, advantage)),
            key,
            clock,
        )

        _, outputs = actor(memory, timestep)
        log_probability, _ = assess(outputs, timestep, action)
        ratio = jnp.exp(log_probability - old_log_probability)
        after = SequentialUpdate(
            actor=_set_agent(before.actor, agent, take(actor, 0)),
            optimisers=_set_agent(before.optimisers, agent, optimiser),
            factor=before.factor * jnp.where(timestep.deciding(), ratio, 1),
        )
        largest_factor = self.shards.max(before.factor.max())
        return after, metrics | {"factor_max": single(largest_factor)}

    def _actor_loss(
        self, actor: Network, start: Any, samples: ActorSamples
    ) -> tuple[Mean, Metrics]:
        """Return PPO's clipped policy loss and entropy bonus for one agent."""
        config = self.config
        assert config.entropy_weight is not None  # A learner's config has its defaults filled in.
        _, outputs = actor(start, samples.timestep)
        log_probability, entropy = assess(outputs, samples.timestep, samples.action)
        log_ratio = log_probability - samples.log_probability
        deciding = samples.timestep.deciding()
        metrics = policy_terms(log_ratio, entropy, samples.advantage, deciding, config.clip)
        loss_sum = metrics["policy_loss"].total - config.entropy_weight * metrics["entropy"].total
        loss = Mean(loss_sum, metrics["entropy"].weight)
        return loss, metrics | head_entropy(outputs, samples.timestep)

    def _critic_loss(
        self, state: PPOState, critic: ActorCritic, start: Any, samples: PPOSamples
    ) -> tuple[Mean, Metrics]:
        """Return the value loss and any auxiliary losses. `critic` is the model with no actor."""
        config = self.config
        state = state._replace(model=critic._replace(actor=state.model.actor))
        outputs = self.outputs(state, start, samples)
        errors = clipped_value_loss(
            outputs["value"], samples.value, samples.target, config.value_clip
        )
        value_loss = masked_mean(errors, samples.timestep.alive)
        loss = Mean(config.value_weight * value_loss.total, value_loss.weight)
        metrics = {"value_loss": value_loss, "loss": loss}
        return self.with_aux(loss, metrics, state, samples, outputs)


def _without_actor(model: ActorCritic) -> ActorCritic:
    """Return the weights that learn with the critic, which include any auxiliary weights."""
    return model._replace(actor=None)  # type: ignore[arg-type]


def _actor_of(actor: Network, agent: Int[Array, ""] | int) -> Network:
    """Return one agent's network, with an agent axis of size 1."""
    return take(actor, (agent, None))


def _set_agent(stacked: Any, agent: Int[Array, ""], new: Any) -> Any:
    return jax.tree.map(lambda old, value: old.at[agent].set(value), stacked, new)


def _timestep_of(timestep: TimeStep, agent: Int[Array, ""]) -> TimeStep:
    """Return what one agent's actor sees, with an agent axis of size 1."""
    timestep = timestep.for_acting().map_agents(lambda x: x[:, :, agent, None])
    return timestep._replace(seat=jnp.full(timestep.alive.shape, agent))
