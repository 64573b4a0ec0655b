"""Recurrent PPO. One agent, IPPO and MAPPO differ only in what the critic sees."""

from dataclasses import replace
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray
from pydantic import model_validator

from covey.core.averages import WHOLE, Means, Shards, masked_mean, single
from covey.core.batching import select, take, total
from covey.core.errors import InputError
from covey.core.returns import lambda_returns
from covey.core.rollout import Percept, Rollout, blank_percept
from covey.core.settings import Count, Fraction, NonNegative, Positive, Word, default
from covey.core.spec import Continuous, Entities, EnvSpec, Vector
from covey.learners.optimiser import Optimiser, learning_rate
from covey.learners.partners import PoolConfig
from covey.learners.population import population_surprise
from covey.learners.ppo_loss import (
    ActorCritic,
    Samples,
    assess,
    deciding,
    ppo_loss,
    successor_values,
)
from covey.learners.protocol import Clock, LearnerConfig, Workload
from covey.networks.bodies import Head, NetworkConfig
from covey.networks.network import Network
from covey.networks.policy import Action, Noise, Policy, choose
from covey.networks.scaler import Scaler

_VALUE = {"value": Head((), 1.0)}


class PPOConfig(LearnerConfig):
    name: Annotated[Literal["ppo", "mappo"], Word] = "ppo"
    """ppo (one agent, or IPPO), or mappo: a critic of the global state, and the team's reward."""
    epochs: Count = 4
    """Passes over each rollout."""
    minibatches: Count = 4
    """Gradient steps in each pass. Each takes the whole sequences of some of the environments."""
    gae_lambda: Fraction = 0.95
    """λ of the advantage estimate."""
    clip: Positive = 0.2
    """How far from 1 the probability ratio is rewarded for moving."""
    value_clip: Positive | None = 0.2
    """The same for the value, in the critic's units; null for no clipping."""
    value_weight: NonNegative = 0.5
    """The weight of the value loss."""
    entropy_weight: NonNegative = 0.01
    """The weight of the entropy bonus."""
    kl_limit: Positive | None = None
    """Skip a gradient step whose minibatch's KL from the collecting policy has reached this."""
    standardise_values: bool = True
    """The critic predicts returns standardised by running statistics, whatever their scale."""
    population_entropy: NonNegative = 0.0
    """Reward each seed for actions that the run's seeds, together, find unlikely (MEP's alpha)."""
    pool: PoolConfig = PoolConfig()

    num_envs: Count = default(LearnerConfig, "num_envs", 32)
    rollout_steps: Count = default(LearnerConfig, "rollout_steps", 32)
    adam_eps: Positive = default(LearnerConfig, "adam_eps", 1e-5)
    max_grad_norm: Positive = default(LearnerConfig, "max_grad_norm", 0.5)

    @model_validator(mode="after")
    def _minibatches_divide(self) -> Self:
        if self.num_envs % self.minibatches:
            fits = max(n for n in range(1, min(self.minibatches, 4096)) if self.num_envs % n == 0)
            raise InputError(
                f"algo.minibatches: {self.minibatches} does not divide algo.num_envs "
                f"({self.num_envs}), and a minibatch holds whole sequences. Try {fits}."
            )
        return self

    @model_validator(mode="after")
    def _pool_fits(self) -> Self:
        pool = self.pool
        if not pool.members:
            if pool.latest_self or pool.seat is not None:
                raise InputError("algo.pool.members: the pool is empty. Name some run folders.")
        elif self.num_envs % pool.blocks:
            raise InputError(
                f"algo.pool.blocks: {pool.blocks} does not divide algo.num_envs ({self.num_envs})."
            )
        elif not self.network.shared:
            raise InputError("algo.network.shared: with a pool, one network learns. Leave it on.")
        elif self.population_entropy:
            raise InputError("algo.population_entropy: that is for self-play, not with a pool.")
        return self

    def heads(self, spec: EnvSpec) -> dict[str, Head]:
        return policy_heads(spec) | (_VALUE if self.name == "ppo" else {})

    @property
    def divisible(self) -> dict[str, int]:
        sizes = {"algo.num_envs / algo.minibatches": self.num_envs // self.minibatches}
        return sizes | ({"algo.pool.blocks": self.pool.blocks} if self.pool.members else {})


class PPOState(NamedTuple):
    """What PPO keeps.

    Attributes:
        watchers: With a population bonus, the memories with which all seeds watch this one.
        pool: With frozen partners, a `PoolState`.
    """

    model: ActorCritic
    value_scaler: Scaler | None
    optimiser: optax.OptState
    watchers: Any = None
    pool: Any = None


def policy_heads(spec: EnvSpec) -> dict[str, Head]:
    if isinstance(actions := spec.actions, Continuous):
        return {"mean": Head(actions.shape, 0.01), "log_std": Head(actions.shape, None)}
    return {"scores": Head((*actions.shape, actions.choices), 0.01)}


class PPOLearner:
    """See `Learner`."""

    weights: ClassVar[tuple[str, ...]] = ("model/actor", "model", "value_scaler")

    def __init__(self, config: PPOConfig, spec: EnvSpec, shards: Shards = WHOLE) -> None:
        self.config, self.spec, self.shards = config, spec, shards
        self.optimiser = Optimiser(config, shards)

    def init(self, key: PRNGKeyArray) -> PPOState:
        config, spec = self.config, self.spec
        actor_key, critic_key = jax.random.split(key)
        critic = None
        if config.name == "mappo":
            critic = Network(*_critic_of_state(config.network, spec), _VALUE, critic_key)
        model = ActorCritic(Network(config.network, spec, config.heads(spec), actor_key), critic)
        value_scaler = Scaler.identity() if config.standardise_values else None
        watchers = None
        if config.population_entropy:
            memory = model.actor.initial_memory(config.num_envs // self.shards.count)
            watchers = jax.tree.map(lambda x: jnp.stack([x] * self.shards.seeds), memory)
        return PPOState(model, value_scaler, self.optimiser.init(model), watchers)

    def initial_memory(self, state: PPOState, envs: int) -> Any:
        return state.model.initial_memory(envs)

    def policy(self, state: PPOState) -> Policy:
        return Policy(state.model.actor, stochastic=True)

    def workload(self) -> Workload:
        config = self.config
        batch_steps = config.rollout_size // config.minibatches
        return Workload(config.epochs * config.minibatches, batch_steps, "Raise algo.minibatches")

    def act(
        self, state: PPOState, memory: Any, percept: Percept, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, tuple[Array, Array]]:
        memory, outputs = state.model.step(memory, percept)
        action = choose(outputs, percept.legal, noise)
        return memory, action, (assess(outputs, percept, action)[0], outputs["value"])

    def update(
        self, state: PPOState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[PPOState, Means]:
        config, watchers, bonus, more = self.config, None, jnp.float32(0), {}
        if state.watchers is not None:
            members = self.shards.gather_seeds(state.model.actor)
            watchers, surprise = population_surprise(members, state.watchers, rollout)
            acting = deciding(rollout.percept)
            bonus = jnp.where(acting, config.population_entropy * surprise, 0)
            more = {"population_entropy": masked_mean(surprise, acting)}
        samples, value_scaler = self.estimate(state, rollout, bonus)
        start = take(rollout.memory, 0)

        envs, count = rollout.action.shape[1], config.epochs * config.minibatches
        order = jnp.argsort(jax.random.bits(key, (config.epochs, envs))).reshape(count, -1)
        steps = clock.rollouts * float(count) + jnp.arange(count)
        rates = jax.vmap(lambda n: learning_rate(config, n, clock.total * float(count)))(steps)
        state, figures = jax.lax.scan(
            lambda state, plan: self._learn(state, start, samples, *plan), state, (order, rates)
        )
        # Only now may the input statistics change: learning had to see what acting saw.
        model = state.model.observe(rollout.percept, self.shards)
        return PPOState(model, value_scaler, state.optimiser, watchers), total(figures) | more

    def estimate(
        self, state: PPOState, rollout: Rollout, bonus: ArrayLike = 0
    ) -> tuple[Samples, Scaler | None]:
        """Add value targets and advantages to a rollout, and update the targets' statistics."""
        config, outcome, scaler = self.config, rollout.outcome, state.value_scaler
        log_probability, predicted = rollout.extras
        value, next_value = predicted, successor_values(state.model, rollout, predicted)
        if scaler is not None:
            value, next_value = scaler.restore(value), scaler.restore(next_value)
        reward = outcome.reward
        if config.name == "mappo" and self.spec.team_reward is not None:
            reward = jnp.broadcast_to(outcome.team_reward[..., None], reward.shape)
        target = lambda_returns(
            config.reward_scale * (reward + bonus),
            next_value,
            outcome.terminated[..., None],
            outcome.truncated[..., None],
            gamma=config.gamma,
            lam=config.gae_lambda,
            next_alive=outcome.successor.alive,
        )
        advantage = target - value
        if scaler is not None:
            scaler = scaler.observe(target, rollout.percept.alive, self.shards)
            target = scaler.standardise(target)
        seen = (rollout.percept, rollout.action, log_probability, predicted)
        return Samples(*seen, target, advantage), scaler

    def _learn(
        self, state: PPOState, start: Any, samples: Samples, envs: Int[Array, " env"], rate: Array
    ) -> tuple[PPOState, Means]:
        """One gradient step on the sequences of `envs`, unless the KL limit forbids it."""
        config = self.config
        gradient, figures = jax.grad(ppo_loss, has_aux=True)(
            state.model,
            take(start, envs),
            take(samples, (slice(None), envs)),
            self.shards,
            clip=config.clip,
            value_clip=config.value_clip,
            value_weight=config.value_weight,
            entropy_weight=config.entropy_weight,
        )
        share = jnp.float32(1 / self.shards.count)  # The loss is already divided by all samples.
        model, optimiser, more = self.optimiser.step(
            state.model, state.optimiser, gradient, share, rate
        )
        stepped = state._replace(model=model, optimiser=optimiser)
        if config.kl_limit is None:
            return stepped, figures | more
        skip = self.shards.sum(figures["kl"]).value >= config.kl_limit
        return select(skip, state, stepped), figures | more | {"skipped": single(skip)}


def _critic_of_state(actor: NetworkConfig, spec: EnvSpec) -> tuple[NetworkConfig, EnvSpec]:
    """A critic like the actor; but with no entities to read, a GRU replaces a transformer."""
    if actor.reads_entities and isinstance(spec.state, Entities):
        return actor, replace(spec, observation=spec.state)
    plain = {"encoder": "flat", "memory": "gru" if actor.reads_entities else actor.memory}
    state = Vector(blank_percept(spec).global_state().size)
    return actor.model_copy(update=plain), replace(spec, observation=state)
