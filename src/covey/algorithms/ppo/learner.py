"""Recurrent PPO (Schulman et al. 2017), for one agent or, as IPPO, for several.

The file is in the order in which PPO runs. The training loop calls `init` once. It then calls `act`
for each step of a rollout and `update` on the finished rollout, over and over. `update` computes
the advantages (`estimate`) and runs the epochs of minibatch gradient steps (`fit` and `descend`).
The terms of the loss follow the class.

Arrays have the axes [time, env, agent, ...]. The code is written for one shard of one seed, where a
shard is the part of the parallel environments that one device holds. `shards.sum` adds over them.

CleanRL's `ppo_atari_lstm.py` has these names for the same things:

    CleanRL                                  covey
    agent                                    state.model
    lstm_state, initial_lstm_state           memory, start
    obs, actions, logprobs, values           timestep.observation, action, log_probability, value
    dones                                    timestep.first; outcome.terminated and .truncated
    returns, advantages                      target, advantage
    logratio, pg_loss, v_loss                log_ratio, policy_loss, value_loss
    approx_kl, clipfracs                     kl, clip_fraction
    num_steps, update_epochs                 rollout_steps, epochs
    num_minibatches                          minibatches
    learning_rate, anneal_lr                 lr, lr_schedule
    clip_coef                                clip
    clip_vloss                               value_clip, which is a range and not a flag
    vf_coef, ent_coef                        value_weight, entropy_weight
    target_kl                                kl_limit, which skips one minibatch and goes on

Unlike CleanRL, covey bootstraps at a time limit, from the episode's true last observation.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from covey.algorithms.ppo.config import PPOConfig
from covey.core.rollout import Rollout, TimeStep
from covey.core.spec import Continuous, Discrete, EnvSpec, MultiDiscrete
from covey.learning.base import Clock, Workload
from covey.learning.config import LearnerConfig
from covey.learning.hooks import BaseLearner
from covey.learning.optimiser import rollout_learning_rates
from covey.learning.time_limits import successor_values
from covey.maths.averages import (
    Mean,
    Metrics,
    Shards,
    explained_variance,
    masked_mean,
    moments,
    single,
)
from covey.maths.batching import select, take, total
from covey.maths.returns import agent_returns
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

PerSample = Float[Array, "*batch"]


class PPOState(NamedTuple):
    """Everything that PPO keeps from one rollout to the next.

    Attributes:
        model: The weights that gradients train.
        value_scaler: The running mean and variance of the returns, if `standardise_values` is set.
        optimiser: The optimiser's state, such as Adam's moments.
        aux: Any extra state that a subclass keeps, from its `aux_state`.
    """

    model: ActorCritic
    value_scaler: RunningNormaliser | None
    optimiser: optax.OptState
    aux: Any = None


class PPOSamples(NamedTuple):
    """Whole sequences to learn from, with the batch axes [time, env].

    Attributes:
        timestep: What the agents saw.
        action: What the agents did.
        log_probability: The action's log-probability under the policy that collected it.
        value: The critic's output at collection time. With `standardise_values`, it is in the
            standard units of the returns before this rollout.
        target: The λ-return that the critic learns. With `standardise_values`, it is standardised
            by statistics that include this rollout.
        advantage: The GAE advantage, in the units of the reward.
        successor: The true next time step, also where the episode ended.
        aux: Anything that a subclass's `estimate` adds.
    """

    timestep: TimeStep
    action: Action
    log_probability: PerAgent
    value: PerAgent
    target: PerAgent
    advantage: PerAgent
    successor: TimeStep
    aux: Any = None


class PPO(BaseLearner):
    """Proximal policy optimisation, in which each agent learns from its own reward.

    The actor's network has a value head, unless `make_critic` returns a separate critic.
    """

    Config: ClassVar[type[LearnerConfig]] = PPOConfig
    config: PPOConfig
    actions = (Discrete, MultiDiscrete, Continuous)
    # These are the places in the state that `init_from` takes weights from.
    weights: tuple[str, ...] = ("model/actor", "model", "value_scaler", "aux")
    stochastic = True

    # 1. Build the networks.

    @classmethod
    def heads(cls, config: PPOConfig, spec: EnvSpec) -> dict[str, Head]:
        return policy_heads(spec) | VALUE_HEAD

    def make_critic(self, key: PRNGKeyArray) -> Network | EncodingCritic | None:
        """Return a critic of the global state, as MAPPO does, or None to use the value head."""
        return None

    def init(self, key: PRNGKeyArray) -> PPOState:
        config = self.config
        actor_key, critic_key, aux_weights_key, aux_state_key = jax.random.split(key, 4)
        model = ActorCritic(
            actor=self.make_policy(config, self.spec, actor_key).network,
            critic=self.make_critic(critic_key),
            aux=self.aux_weights(aux_weights_key),
        )
        value_scaler = None
        if config.standardise_values:
            # Agents that do not share weights do not share statistics either.
            agents = None if config.network.shared else self.spec.agents
            value_scaler = RunningNormaliser.identity(agents=agents)
        optimiser = self.optimiser.init(model)
        return PPOState(model, value_scaler, optimiser, self.aux_state(aux_state_key))

    def policy(self, state: PPOState) -> Policy:
        return Policy(state.model.actor, self.stochastic)

    def workload(self) -> Workload:
        config = self.config
        return Workload(
            updates=config.epochs * config.minibatches,
            batch_steps=config.rollout_size // config.minibatches,
            setting="Raise algo.minibatches",
        )

    # 2. Collect a rollout.

    def initial_carry(self, state: PPOState, envs: int) -> Any:
        return state.model.initial_memory(envs)

    def policy_carry(self, carry: tuple[Any, Any]) -> Any:
        actor_memory, _ = carry
        return actor_memory

    def act(
        self, state: PPOState, memory: Any, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, tuple[Array, Array]]:
        """Sample the actions. Their log-probabilities and values are kept as `rollout.extras`."""
        memory, outputs = state.model.step(memory, timestep)
        action = choose(outputs, timestep.legal, noise)
        log_probability, _ = assess(outputs, timestep, action)
        return memory, action, (log_probability, outputs["value"])

    # 3. Learn from the rollout.

    def update(
        self, state: PPOState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[PPOState, Metrics]:
        """Compute the advantages, run the epochs, and update the running statistics."""
        bonus, bonus_metrics = self.reward_bonus(state, rollout)
        samples, value_scaler = self.estimate(state, rollout, bonus)
        value_metrics = _value_metrics(samples, state.value_scaler, value_scaler)

        initial_memory = take(rollout.carry, 0)
        state, loss_metrics = self.fit(state, initial_memory, samples, key, clock)

        # The observation statistics change last, so that learning saw the inputs that acting saw.
        model = state.model.observe(rollout.timestep, self.shards)
        state = state._replace(model=model, value_scaler=value_scaler)
        return state, value_metrics | loss_metrics | bonus_metrics

    def estimate(
        self, state: PPOState, rollout: Rollout, bonus: ArrayLike = 0
    ) -> tuple[PPOSamples, RunningNormaliser | None]:
        """Return the rollout with value targets and advantages, and the updated `value_scaler`.

        The advantage is GAE(λ) (Schulman et al. 2016), computed as the λ-return minus the value.
        A termination stops the bootstrap. A truncation, as at a time limit, bootstraps from the
        value of the episode's true last observation. `bonus` is added to the rewards.
        """
        config = self.config
        assert config.gamma is not None  # A learner's config has its defaults filled in.
        outcome = rollout.outcome
        scaler = state.value_scaler
        log_probability, predicted_value = rollout.extras

        value = predicted_value
        next_value = successor_values(state.model, rollout, predicted_value)
        if scaler is not None:
            value = scaler.restore(value)
            next_value = scaler.restore(next_value)

        reward = rollout.own_rewards(self.spec)
        uses_team_reward = self.team and self.spec.team_reward is not None
        if uses_team_reward:
            reward = jnp.broadcast_to(outcome.team_reward[..., None], reward.shape)

        target = agent_returns(
            config.reward_scale * (reward + bonus),
            next_value,
            outcome.successor,
            outcome.terminated,
            outcome.truncated,
            gamma=config.gamma,
            lam=config.gae_lambda,
            common=uses_team_reward or self.spec.team_reward == "shared",
            turns=self.spec.turns,
        )
        advantage = target - value

        if scaler is not None:
            scaler = scaler.observe(target, rollout.timestep.alive, self.shards)
            target = scaler.standardise(target)
        samples = PPOSamples(
            timestep=rollout.timestep,
            action=rollout.action,
            log_probability=log_probability,
            value=predicted_value,
            target=target,
            advantage=advantage,
            successor=outcome.successor,
        )
        return samples, scaler

    def fit(
        self, state: PPOState, start: Any, samples: PPOSamples, key: PRNGKeyArray, clock: Clock
    ) -> tuple[PPOState, Metrics]:
        """Train the model on the samples. `start` is the memory before their first step."""

        def loss(model: ActorCritic, start: Any, minibatch: PPOSamples) -> tuple[Mean, Metrics]:
            return self.loss(state._replace(model=model), start, minibatch)

        model, optimiser, metrics = self.descend(
            loss, state.model, state.optimiser, (start, samples), key, clock
        )
        return state._replace(model=model, optimiser=optimiser), metrics

    def descend(
        self,
        loss: Callable[..., tuple[Mean, Metrics]],
        weights: Any,
        optimiser: optax.OptState,
        data: tuple[Any, Any],
        key: PRNGKeyArray,
        clock: Clock,
    ) -> tuple[Any, optax.OptState, Metrics]:
        """Run the epochs of minibatch gradient steps on `loss(weights, start, minibatch)`.

        `data` is the initial memory, with the axis [env], and the samples, with the axes
        [time, env]. A minibatch holds some environments' whole sequences, so that the memory can
        be replayed through them. Return the new weights, the optimiser's state and the metrics.
        """
        config = self.config
        start, samples = data
        num_envs = jax.tree.leaves(samples)[0].shape[1]
        gradient_steps = config.epochs * config.minibatches

        # Each epoch shuffles the environments, and splits them into minibatches.
        shuffled_envs = jnp.argsort(jax.random.bits(key, (config.epochs, num_envs)))
        minibatch_envs = shuffled_envs.reshape(gradient_steps, -1)

        rates = rollout_learning_rates(config, gradient_steps, clock.rollouts, clock.total)

        def gradient_step(
            before: tuple[Any, optax.OptState], inputs: tuple[Int[Array, " env"], Float[Array, ""]]
        ) -> tuple[tuple[Any, optax.OptState], Metrics]:
            weights, optimiser = before
            envs, rate = inputs
            memory = take(start, envs)
            minibatch = take(samples, np.s_[:, envs])
            weights, optimiser, metrics = self.optimiser.minimise(
                lambda weights: loss(weights, memory, minibatch), weights, optimiser, rate
            )
            after = (weights, optimiser)
            if config.kl_limit is None or "kl" not in metrics:
                return after, metrics
            skip = self.shards.sum(metrics["kl"]).value >= config.kl_limit
            return select(skip, before, after), metrics | {"skipped": single(skip)}

        (weights, optimiser), metrics = jax.lax.scan(
            gradient_step, (weights, optimiser), (minibatch_envs, rates)
        )
        return weights, optimiser, total(metrics)

    def outputs(self, state: PPOState, start: Any, samples: PPOSamples) -> Outputs:
        """Run the current model over the sequences, from the memory `start`."""
        _, outputs = state.model(start, samples.timestep)
        return outputs

    def loss(self, state: PPOState, start: Any, samples: PPOSamples) -> tuple[Mean, Metrics]:
        """Return the loss of `state.model` on a minibatch, with any auxiliary losses added."""
        config = self.config
        assert config.entropy_weight is not None  # A learner's config has its defaults filled in.
        outputs = self.outputs(state, start, samples)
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


# 4. The loss.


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
    """Return this shard's part of PPO's loss on a minibatch, and metrics for the log.

        loss = policy_loss − entropy_weight × entropy + value_weight × value_loss

    The policy loss and the entropy are means over the agents that have a decision to make. The
    value loss is a mean over all living agents. An agent with no choice still needs a value,
    because its earlier steps bootstrap from it. A `Mean` is a sum (`total`) and a count (`weight`).

    Args:
        outputs: The current model's outputs for `samples.timestep`.
        apart: Whether to standardise each agent's advantages separately.
    """
    deciding = samples.timestep.deciding()
    alive = samples.timestep.alive
    log_probability, entropy = assess(outputs, samples.timestep, samples.action)
    log_ratio = log_probability - samples.log_probability

    if apart:
        standardise_by_agent = jax.vmap(partial(standardise, shards=shards), -1, -1)
        advantage = standardise_by_agent(samples.advantage, deciding)
    else:
        advantage = standardise(samples.advantage, deciding, shards)

    value_loss = clipped_value_loss(outputs["value"], samples.value, samples.target, value_clip)
    metrics = policy_terms(log_ratio, entropy, advantage, deciding, clip)
    metrics |= head_entropy(outputs, samples.timestep)
    metrics["value_loss"] = masked_mean(value_loss, alive)

    # With one shard, this is just the formula above. With several, each divides its sums by the
    # counts of all shards, so that the shards' losses add up to the loss of the whole minibatch.
    counts = (metrics["entropy"].weight, metrics["value_loss"].weight)
    num_deciding, num_alive = shards.sum(counts)
    policy_sum = metrics["policy_loss"].total - entropy_weight * metrics["entropy"].total
    value_sum = value_weight * metrics["value_loss"].total
    loss = Mean(policy_sum, num_deciding).value + Mean(value_sum, num_alive).value

    metrics["loss"] = Mean(loss * shards.count, jnp.float32(1))
    # The loss is a mean already. These weights add up to 1, so the optimiser's division leaves it.
    return Mean(loss, weight=jnp.float32(1 / shards.count)), metrics


def policy_terms(
    log_ratio: PerAgent, entropy: PerAgent, advantage: PerAgent, acting: Array, clip: float
) -> Metrics:
    """Return the mean policy loss, entropy, KL and clip fraction, over the mask `acting`."""
    return {
        "policy_loss": masked_mean(clipped_policy_loss(log_ratio, advantage, clip), acting),
        "entropy": masked_mean(entropy, acting),
        "kl": masked_mean(approximate_kl(log_ratio), acting),
        "clip_fraction": masked_mean(jnp.abs(jnp.expm1(log_ratio)) > clip, acting),
    }


def clipped_policy_loss(log_ratio: PerSample, advantage: PerSample, clip: float) -> PerSample:
    """Return −min(r A, clip(r, 1 − ε, 1 + ε) A), where r is the new probability over the old."""
    ratio = jnp.exp(log_ratio)
    unclipped = ratio * advantage
    clipped = jnp.clip(ratio, 1 - clip, 1 + clip) * advantage
    return -jnp.minimum(unclipped, clipped)


def clipped_value_loss(
    value: PerSample, old_value: PerSample, target: PerSample, clip: float | None
) -> PerSample:
    """Return half the squared error of the value, or of the clipped value if that is larger.

    The clipped value stays within `clip` of `old_value`.
    """
    squared_error = (value - target) ** 2
    if clip is not None:
        clipped_value = old_value + jnp.clip(value - old_value, -clip, clip)
        squared_error = jnp.maximum(squared_error, (clipped_value - target) ** 2)
    return 0.5 * squared_error


def approximate_kl(log_ratio: PerSample) -> PerSample:
    """Return r − 1 − ln r, which is never negative and whose mean estimates KL(old, new)."""
    return jnp.expm1(log_ratio) - log_ratio


def standardise(values: PerSample, mask: Bool[Array, "*batch"], shards: Shards) -> PerSample:
    """Shift and scale the values, so that those in the mask have mean 0 and deviation 1."""
    mean, variance = moments(values, mask, shards)
    return (values - mean.value) / (jnp.sqrt(variance.value) + 1e-8)


# The value metrics for `update`.


def _value_metrics(
    samples: PPOSamples, old_scaler: RunningNormaliser | None, new_scaler: RunningNormaliser | None
) -> Metrics:
    """Measure how well the critic predicted a rollout's targets before it learned from them."""
    value = old_scaler.restore(samples.value) if old_scaler else samples.value
    target = new_scaler.restore(samples.target) if new_scaler else samples.target
    alive = samples.timestep.alive
    return {
        "value_mean": masked_mean(value, alive),
        "explained_variance": explained_variance(value, target, alive),
    }
