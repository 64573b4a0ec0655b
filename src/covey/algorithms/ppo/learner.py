"""Recurrent PPO (Schulman et al. 2017), for one agent or, as IPPO, for several."""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray

from covey.algorithms.ppo.config import PPOConfig
from covey.core.rollout import Rollout, TimeStep
from covey.core.spec import Continuous, Discrete, EnvSpec, MultiDiscrete
from covey.learning.base import Clock, Workload
from covey.learning.config import LearnerConfig
from covey.learning.hooks import BaseLearner
from covey.learning.optimiser import learning_rate
from covey.maths import losses
from covey.maths.averages import Mean, Metrics, Shards, explained_variance, masked_mean, single
from covey.maths.batching import Tree, if_any, select, take, total
from covey.maths.returns import agent_returns
from covey.maths.target import on_cpu
from covey.multiagent.population import population_surprise
from covey.networks.critics import VALUE_HEAD, ActorCritic, EncodingCritic
from covey.networks.network import Network, Outputs
from covey.networks.normaliser import RunningNormaliser
from covey.networks.torsos import Head
from covey.policies.policy import (
    Action,
    Noise,
    PerAgent,
    Policy,
    assess,
    choose,
    head_entropy,
    policy_heads,
)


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


class PPOState(NamedTuple):
    """What PPO keeps.

    Attributes:
        watchers: With a population bonus, the memories with which all seeds watch this one.
        pool: With frozen partners, a `PoolState`.
    """

    model: ActorCritic
    value_scaler: RunningNormaliser | None
    optimiser: optax.OptState
    watchers: Any = None
    pool: Any = None
    aux: Any = None


class PPO(BaseLearner):
    """The actor has a value head, unless `make_critic` gives a critic of the global state."""

    Config: ClassVar[type[LearnerConfig]] = PPOConfig
    config: PPOConfig
    actions = (Discrete, MultiDiscrete, Continuous)
    weights: tuple[str, ...] = ("model/actor", "model", "value_scaler", "aux")
    stochastic = True

    @classmethod
    def heads(cls, config: PPOConfig, spec: EnvSpec) -> dict[str, Head]:
        return policy_heads(spec) | VALUE_HEAD

    def make_critic(self, key: PRNGKeyArray) -> Network | EncodingCritic | None:
        return None

    def init(self, key: PRNGKeyArray) -> PPOState:
        config, (actor_key, critic_key, *aux_keys) = self.config, jax.random.split(key, 4)
        actor = self.make_policy(config, self.spec, actor_key).network
        model = ActorCritic(actor, self.make_critic(critic_key), self.aux_weights(aux_keys[0]))
        agents = None if config.network.shared else self.spec.agents
        scaler = RunningNormaliser.identity(agents=agents) if config.standardise_values else None
        state = PPOState(model, scaler, self.optimiser.init(model), aux=self.aux_state(aux_keys[1]))
        if not config.population_entropy:
            return state
        memory = actor.initial_memory(config.num_envs // self.shards.count)
        return state._replace(
            watchers=jax.tree.map(lambda x: jnp.stack([x] * self.shards.seeds), memory)
        )

    def initial_carry(self, state: PPOState, envs: int) -> Any:
        return state.model.initial_memory(envs)

    def policy(self, state: PPOState) -> Policy:
        return Policy(state.model.actor, self.stochastic)

    def workload(self) -> Workload:
        config = self.config
        batch_steps = config.rollout_size // config.minibatches
        return Workload(config.epochs * config.minibatches, batch_steps, "Raise algo.minibatches")

    def act(
        self, state: PPOState, memory: Any, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, tuple[Array, Array]]:
        memory, outputs = state.model.step(memory, timestep)
        action = choose(outputs, timestep.legal, noise)
        return memory, action, (assess(outputs, timestep, action)[0], outputs["value"])

    def update(
        self, state: PPOState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[PPOState, Metrics]:
        config, watchers, (bonus, more) = self.config, None, self._bonus(state, rollout)
        if state.watchers is not None:
            members = self.shards.gather_seeds(state.model.actor)
            watchers, surprise = population_surprise(members, state.watchers, rollout)
            acting = rollout.timestep.deciding()
            bonus += jnp.where(acting, config.population_entropy * surprise, 0)
            more |= {"population_entropy": masked_mean(surprise, acting)}
        samples, value_scaler = self.estimate(state, rollout, bonus)
        foresight = _foresight(samples, state.value_scaler, value_scaler)
        state, metrics = self.fit(state, take(rollout.carry, 0), samples, key, clock)
        # Only now may the input statistics change: learning had to see what acting saw.
        model = state.model.observe(rollout.timestep, self.shards)
        state = state._replace(model=model, value_scaler=value_scaler, watchers=watchers)
        return state, foresight | metrics | more

    def estimate(
        self, state: PPOState, rollout: Rollout, bonus: ArrayLike = 0
    ) -> tuple[PPOSamples, RunningNormaliser | None]:
        """Add value targets and advantages to a rollout, and update the targets' statistics."""
        config, outcome, scaler = self.config, rollout.outcome, state.value_scaler
        log_probability, predicted = rollout.extras
        value, next_value = predicted, successor_values(state.model, rollout, predicted)
        if scaler is not None:
            value, next_value = scaler.restore(value), scaler.restore(next_value)
        reward, rule = rollout.own_rewards(self.spec), self.spec.team_reward
        if self.team and rule is not None:
            reward = jnp.broadcast_to(outcome.team_reward[..., None], reward.shape)
        target = agent_returns(
            config.reward_scale * (reward + bonus),
            next_value,
            outcome.successor,
            outcome.terminated,
            outcome.truncated,
            gamma=config.gamma,
            lam=config.gae_lambda,
            common=rule == "shared" or (self.team and rule is not None),
            turns=self.spec.turns,
        )
        advantage = target - value
        if scaler is not None:
            scaler = scaler.observe(target, rollout.timestep.alive, self.shards)
            target = scaler.standardise(target)
        seen = (rollout.timestep, rollout.action, log_probability, predicted)
        return PPOSamples(*seen, target, advantage, outcome.successor), scaler

    def fit(
        self, state: PPOState, start: Any, samples: PPOSamples, key: PRNGKeyArray, clock: Clock
    ) -> tuple[PPOState, Metrics]:
        """All of a rollout's gradient steps. Its memory was `start` at its first step."""
        model, optimiser, metrics = self.descend(
            lambda model, *batch: self.loss(state._replace(model=model), *batch),
            *(state.model, state.optimiser, (start, samples), key, clock),
        )
        return state._replace(model=model, optimiser=optimiser), metrics

    def outputs(self, state: PPOState, start: Any, samples: PPOSamples) -> Outputs:
        """What `state.model` now makes of the steps that were played."""
        return state.model(start, samples.timestep)[1]

    def loss(self, state: PPOState, start: Any, samples: PPOSamples) -> tuple[Mean, Metrics]:
        """The loss of `state.model` on a minibatch, whose memory was `start` at its first step."""
        config, outputs = self.config, self.outputs(state, start, samples)
        assert config.entropy_weight is not None  # A learner's config has its defaults filled in.
        loss, metrics = ppo_loss(
            outputs,
            samples,
            self.shards,
            clip=config.clip,
            value_clip=config.value_clip,
            value_weight=config.value_weight,
            entropy_weight=config.entropy_weight,
            apart=not config.network.shared,
        )
        return self.with_aux(loss, metrics, state, samples, outputs)

    def descend(
        self,
        loss: Callable[..., tuple[Mean, Metrics]],
        weights: Tree,
        optimiser: optax.OptState,
        data: tuple[Any, Any],
        key: PRNGKeyArray,
        clock: Clock,
    ) -> tuple[Tree, optax.OptState, Metrics]:
        """The epochs of `loss(weights, *minibatch)`, for `data` with axes [env] and [time, env]."""
        config, envs = self.config, jax.tree.leaves(data[1])[0].shape[1]
        count = config.epochs * config.minibatches
        order = jnp.argsort(jax.random.bits(key, (config.epochs, envs))).reshape(count, -1)
        steps = clock.rollouts * float(count) + jnp.arange(count)
        rates = jax.vmap(lambda n: learning_rate(config, n, clock.total * float(count)))(steps)
        step = partial(self._step, loss, data)
        (weights, optimiser), metrics = jax.lax.scan(step, (weights, optimiser), (order, rates))
        return weights, optimiser, total(metrics)

    def _step(
        self, loss: Callable, data: tuple, before: tuple, plan: tuple[Int[Array, " env"], Array]
    ) -> tuple[tuple, Metrics]:
        """One gradient step on the sequences of some copies, unless the KL limit forbids it."""
        envs, rate = plan
        batch = take(data[0], envs), take(data[1], (slice(None), envs))
        *after, metrics = self.optimiser.minimise(lambda x: loss(x, *batch), *before, rate)  # type: ignore[call-arg]
        if self.config.kl_limit is None or "kl" not in metrics:
            return tuple(after), metrics
        skip = self.shards.sum(metrics["kl"]).value >= self.config.kl_limit
        return select(skip, before, tuple(after)), metrics | {"skipped": single(skip)}


def _foresight(
    samples: PPOSamples, before: RunningNormaliser | None, after: RunningNormaliser | None
) -> Metrics:
    """How well the critic knew a rollout's targets before it learned from them."""
    value = before.restore(samples.value) if before else samples.value
    target = after.restore(samples.target) if after else samples.target
    alive = samples.timestep.alive
    return {
        "value_mean": masked_mean(value, alive),
        "explained_variance": explained_variance(value, target, alive),
    }
