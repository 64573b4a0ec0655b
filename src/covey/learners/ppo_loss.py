"""What PPO fits, the targets that it takes from a rollout, and its loss on a minibatch."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.core import choice, losses
from covey.core.averages import Mean, Means, Shards, masked_mean
from covey.core.batching import if_any, one_step, take
from covey.core.rollout import Percept, Rollout
from covey.networks.network import Network
from covey.networks.policy import Action, Outputs

PerAgent = Float[Array, "time env agent"]


class ActorCritic(NamedTuple):
    """The actor and, for MAPPO, a critic of the global state. Else the actor has a value head."""

    actor: Network
    critic: Network | None

    def initial_memory(self, envs: int) -> tuple[Any, Any]:
        return self.actor.initial_memory(envs), self.critic and self.critic.initial_memory(envs)

    def __call__(self, memory: tuple[Any, Any], percept: Percept) -> tuple[tuple, Outputs]:
        actor_memory, outputs = self.actor(memory[0], percept)
        if self.critic is None:
            return (actor_memory, None), outputs
        critic_memory, value = self.critic(memory[1], _central(self.critic, percept))
        return (actor_memory, critic_memory), outputs | value

    def step(self, memory: tuple[Any, Any], percept: Percept) -> tuple[tuple, Outputs]:
        return one_step(self, memory, percept)

    def observe(self, percept: Percept, shards: Shards) -> "ActorCritic":
        """Update the statistics of observations and of the global state."""
        critic = self.critic and self.critic.observe(_central(self.critic, percept), shards)
        return ActorCritic(self.actor.observe(percept, shards), critic)


def _central(critic: Network, percept: Percept) -> Percept:
    """The percept with the global state as every agent's observation."""
    (layout,) = jax.tree.leaves(critic.spec.observation)
    state = percept.global_state().reshape(*percept.first.shape, 1, *layout.shape)
    return percept._replace(observation=jnp.broadcast_to(state, percept.alive.shape + layout.shape))


class Samples(NamedTuple):
    """Whole sequences to learn from, with batch axes [time, env].

    `value` and `target` are in the critic's own units, which may be standardised.
    """

    percept: Percept
    action: Action
    log_probability: PerAgent
    value: PerAgent
    target: PerAgent
    advantage: PerAgent


def assess(outputs: Outputs, percept: Percept, action: Action) -> tuple[PerAgent, PerAgent]:
    """The log-probability of each agent's whole action, and the entropy of its policy."""
    if percept.legal is None:
        log_probability = choice.gaussian_log_density(outputs["mean"], outputs["log_std"], action)
        entropy = choice.gaussian_entropy(outputs["log_std"])
    else:
        log_probabilities = choice.log_softmax(outputs["scores"], percept.legal)
        log_probability = choice.pick(log_probabilities, action)
        entropy = choice.entropy(log_probabilities)
    per_agent = (*percept.alive.shape, -1)
    return log_probability.reshape(per_agent).sum(-1), entropy.reshape(per_agent).sum(-1)


def deciding(percept: Percept) -> Bool[Array, "time env agent"]:
    """Who has a decision to make: not the dead, nor those waiting with one legal action."""
    if percept.legal is None:
        return percept.alive
    has_choice = percept.legal.sum(-1) > 1
    return percept.alive & has_choice.reshape(*percept.alive.shape, -1).any(-1)


def successor_values(model: ActorCritic, rollout: Rollout, values: PerAgent) -> PerAgent:
    """The value of each step's true successor.

    Mostly that is the next step's value. At a truncation and at the rollout's end it takes one
    more step of the memory as it stood before any reset, which is run only at such times.
    """
    outcome, steps = rollout.outcome, len(values)
    needed = outcome.truncated.at[-1].set(True)

    def value_at(t: Array) -> Float[Array, "env agent"]:
        def one_more_step() -> Float[Array, "env agent"]:
            later = take(rollout.memory, jnp.minimum(t + 1, steps - 1))
            memory = jax.tree.map(
                lambda last, other: jnp.where(t == steps - 1, last, other),
                rollout.last_memory,
                later,
            )
            return model.step(memory, take(outcome.successor, t))[1]["value"]

        return if_any(needed[t], one_more_step, values[0])

    extra = jax.lax.map(value_at, jnp.arange(steps))
    return jnp.where(needed[..., None], extra, jnp.roll(values, -1, axis=0))


def ppo_loss(
    model: ActorCritic,
    memory: tuple[Any, Any],
    samples: Samples,
    shards: Shards,
    *,
    clip: float,
    value_clip: float | None,
    value_weight: float,
    entropy_weight: float,
) -> tuple[Float[Array, ""], Means]:
    """This shard's part of the mean loss over the minibatch, and figures for the log.

    The policy's terms average over deciding agents. The value's averages over living ones:
    a waiting agent's value is what its last move bootstraps from.
    """
    _, outputs = model(memory, samples.percept)
    log_probability, entropy = assess(outputs, samples.percept, samples.action)
    log_ratio = log_probability - samples.log_probability
    acting, alive = deciding(samples.percept), samples.percept.alive
    advantage = losses.standardise(samples.advantage, acting, shards)
    errors = losses.clipped_value_loss(outputs["value"], samples.value, samples.target, value_clip)
    figures = {
        "policy_loss": masked_mean(losses.clipped_policy_loss(log_ratio, advantage, clip), acting),
        "value_loss": masked_mean(errors, alive),
        "entropy": masked_mean(entropy, acting),
        "kl": masked_mean(losses.approximate_kl(log_ratio), acting),
        "clip_fraction": masked_mean(jnp.abs(jnp.expm1(log_ratio)) > clip, acting),
    }
    actors, living = shards.sum((figures["entropy"].weight, figures["value_loss"].weight))
    policy_term = figures["policy_loss"].total - entropy_weight * figures["entropy"].total
    value_term = value_weight * figures["value_loss"].total
    loss = Mean(policy_term, actors).value + Mean(value_term, living).value
    return loss, figures | {"loss": Mean(loss * shards.count, jnp.float32(1))}
