"""Recurrent PPO (Schulman et al. 2017), for one agent or, as IPPO, for several."""

from collections.abc import Mapping
from typing import Annotated, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray
from pydantic import model_validator

from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep
from covey.core.settings import Count, Fraction, NonNegative, Positive, Word, unless
from covey.core.spec import Continuous, Discrete, EnvSpec, MultiDiscrete
from covey.learning.config import LearnerConfig
from covey.learning.hooks import Hooks
from covey.learning.optimiser import learning_rate
from covey.learning.partners import PoolConfig
from covey.learning.pool import PartnerPool
from covey.learning.population import population_surprise
from covey.learning.ppo_loss import PPOSamples, ppo_loss, successor_values
from covey.learning.protocol import Clock, Learner, Workload
from covey.maths.averages import Mean, Metrics, Shards, masked_mean, single
from covey.maths.batching import select, take, total
from covey.maths.returns import agent_returns
from covey.networks.bodies import Head, NetworkConfig
from covey.networks.critics import VALUE_HEAD, ActorCritic, EncodingCritic
from covey.networks.network import Network
from covey.networks.normaliser import RunningNormaliser
from covey.networks.policy import Action, Noise, Policy, assess, choose, policy_heads


class PPOConfig(LearnerConfig):
    name: Annotated[str, Word] = "ppo"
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
    encode_state: bool = True
    """MAPPO with no global state: the critic encodes each agent's pictures, as the actor does."""
    population_entropy: NonNegative = 0.0
    """Reward each seed for actions that the run's seeds, together, find unlikely (MEP's alpha)."""
    pool: PoolConfig = PoolConfig()

    num_envs: Count = 32
    rollout_steps: Count = 32
    adam_eps: Positive = 1e-5
    max_grad_norm: Positive = 0.5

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

    def idle(self) -> dict[str, str]:
        return super().idle() | unless(self.name != "ppo", "mappo", "encode_state")

    def check_seeds(self, seeds: int) -> None:
        if self.population_entropy and seeds < 2:
            raise InputError("algo.population_entropy: the population is the seeds. Raise seeds.")

    def settled(self, networks: Mapping[str, NetworkConfig]) -> Self:
        pool = self.pool.settled(networks, self.network) if self.pool.members else self.pool
        return self.model_copy(update={"pool": pool})

    @property
    def has_partners(self) -> bool:
        return bool(self.pool.members)

    @property
    def couples_seeds(self) -> bool:
        return bool(self.population_entropy)

    @property
    def own_seat(self) -> int | None:
        return self.pool.seat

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
    value_scaler: RunningNormaliser | None
    optimiser: optax.OptState
    watchers: Any = None
    pool: Any = None
    aux: Any = None


class PPO(Hooks):
    """The actor has a value head, unless `make_critic` gives a critic of the global state."""

    Config: ClassVar[type[LearnerConfig]] = PPOConfig
    config: PPOConfig
    actions = (Discrete, MultiDiscrete, Continuous)
    weights: tuple[str, ...] = ("model/actor", "model", "value_scaler", "aux")
    stochastic = True

    @classmethod
    def make_learner(cls, config: PPOConfig, spec: EnvSpec, shards: Shards) -> Learner:
        learner = cls(config, spec, shards)
        return PartnerPool(learner, config.pool) if config.pool.members else learner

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
        start = take(rollout.carry, 0)

        envs, count = rollout.action.shape[1], config.epochs * config.minibatches
        order = jnp.argsort(jax.random.bits(key, (config.epochs, envs))).reshape(count, -1)
        steps = clock.rollouts * float(count) + jnp.arange(count)
        rates = jax.vmap(lambda n: learning_rate(config, n, clock.total * float(count)))(steps)
        state, metrics = jax.lax.scan(
            lambda state, plan: self._learn(state, start, samples, *plan), state, (order, rates)
        )
        # Only now may the input statistics change: learning had to see what acting saw.
        model = state.model.observe(rollout.timestep, self.shards)
        state = state._replace(model=model, value_scaler=value_scaler, watchers=watchers)
        return state, total(metrics) | more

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
        )
        advantage = target - value
        if scaler is not None:
            scaler = scaler.observe(target, rollout.timestep.alive, self.shards)
            target = scaler.standardise(target)
        seen = (rollout.timestep, rollout.action, log_probability, predicted)
        return PPOSamples(*seen, target, advantage, outcome.successor), scaler

    def loss(self, state: PPOState, start: Any, samples: PPOSamples) -> tuple[Mean, Metrics]:
        """The loss of `state.model` on a minibatch, whose memory was `start` at its first step."""
        config, (_, outputs) = self.config, state.model(start, samples.timestep)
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
        return self._with_aux(loss, metrics, state, samples, outputs)

    def _learn(
        self,
        state: PPOState,
        start: Any,
        samples: PPOSamples,
        envs: Int[Array, " env"],
        rate: Array,
    ) -> tuple[PPOState, Metrics]:
        """One gradient step on the sequences of `envs`, unless the KL limit forbids it."""
        batch = take(start, envs), take(samples, (slice(None), envs))
        model, optimiser, metrics = self.optimiser.minimise(
            lambda model: self.loss(state._replace(model=model), *batch),
            state.model,
            state.optimiser,
            rate,
        )
        stepped = state._replace(model=model, optimiser=optimiser)
        if self.config.kl_limit is None:
            return stepped, metrics
        skip = self.shards.sum(metrics["kl"]).value >= self.config.kl_limit
        return select(skip, state, stepped), metrics | {"skipped": single(skip)}
