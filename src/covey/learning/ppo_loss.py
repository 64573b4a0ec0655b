"""The samples that PPO takes from a rollout, and its loss on a minibatch."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from covey.core.rollout import Rollout, TimeStep
from covey.maths import losses
from covey.maths.averages import Mean, Metrics, Shards, masked_mean
from covey.maths.batching import if_any, take
from covey.maths.target import on_cpu
from covey.networks.critics import ActorCritic
from covey.networks.network import Network
from covey.networks.policy import Action, Outputs, PerAgent, assess, head_entropy


class PPOSamples(NamedTuple):
    """Whole sequences to learn from, with batch axes [time, env].

    `value` and `target` are in the critic's own units, which may be standardised. `aux` is for a
    subclass's `estimate` to fill.
    """

    timestep: TimeStep
    action: Action
    log_probability: PerAgent
    value: PerAgent
    target: PerAgent
    advantage: PerAgent
    successor: TimeStep
    aux: Any = None


def successor_values(model: ActorCritic | Network, rollout: Rollout, values: PerAgent) -> PerAgent:
    """The value of each step's true successor, by the model's output "value".

    Mostly that is the next step's value. At a truncation and at the rollout's end it takes one
    more step of the memory as it stood before any reset, which is run only at such times.
    A GPU runs it for all steps at once.
    """
    outcome, steps = rollout.outcome, len(values)
    needed = outcome.truncated.at[-1].set(True)

    def value_at(t: Array) -> Float[Array, "env agent"]:
        def one_more_step() -> Float[Array, "env agent"]:
            later = take(rollout.carry, jnp.minimum(t + 1, steps - 1))
            memory = jax.tree.map(
                lambda last, other: jnp.where(t == steps - 1, last, other),
                rollout.last_carry,
                later,
            )
            return model.step(memory, take(outcome.successor, t))[1]["value"]

        return if_any(needed[t], one_more_step, values[0])

    times = jnp.arange(steps)
    extra = jax.lax.map(value_at, times) if on_cpu() else jax.vmap(value_at)(times)
    return jnp.where(needed[..., None], extra, jnp.roll(values, -1, axis=0))


def policy_terms(
    log_ratio: PerAgent, entropy: PerAgent, advantage: PerAgent, acting: Array, clip: float
) -> Metrics:
    """The means of the clipped loss and of the entropy, and how far the policy has moved."""
    return {
        "policy_loss": masked_mean(losses.clipped_policy_loss(log_ratio, advantage, clip), acting),
        "entropy": masked_mean(entropy, acting),
        "kl": masked_mean(losses.approximate_kl(log_ratio), acting),
        "clip_fraction": masked_mean(jnp.abs(jnp.expm1(log_ratio)) > clip, acting),
    }


def ppo_loss(
    outputs: Outputs,
    samples: PPOSamples,
    shards: Shards,
    *,
    clip: float,
    value_clip: float | None,
    value_weight: float,
    entropy_weight: float,
    apart: bool = False,
) -> tuple[Mean, Metrics]:
    """This shard's part of the mean loss over the minibatch, and metrics for the log.

    The policy's terms average over deciding agents. The value's averages over living ones:
    a waiting agent's value is what its last move bootstraps from. With `apart`, each agent's
    advantages are standardised by themselves.
    """
    log_probability, entropy = assess(outputs, samples.timestep, samples.action)
    log_ratio = log_probability - samples.log_probability
    acting, alive = samples.timestep.deciding(), samples.timestep.alive
    standardise = partial(losses.standardise, shards=shards)
    advantage = (jax.vmap(standardise, -1, -1) if apart else standardise)(samples.advantage, acting)
    errors = losses.clipped_value_loss(outputs["value"], samples.value, samples.target, value_clip)
    metrics = policy_terms(log_ratio, entropy, advantage, acting, clip)
    metrics |= head_entropy(outputs, samples.timestep)
    metrics["value_loss"] = masked_mean(errors, alive)
    actors, living = shards.sum((metrics["entropy"].weight, metrics["value_loss"].weight))
    policy_term = metrics["policy_loss"].total - entropy_weight * metrics["entropy"].total
    value_term = value_weight * metrics["value_loss"].total
    loss = Mean(policy_term, actors).value + Mean(value_term, living).value
    share = jnp.float32(1 / shards.count)  # The loss is already divided by all shards' samples.
    return Mean(loss, share), metrics | {"loss": Mean(loss * shards.count, jnp.float32(1))}
