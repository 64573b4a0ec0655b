"""The SAC learner.

After each rollout, `update` adds the rollout to the replay buffer and takes several gradient steps.
Each of those steps, in `_gradient_step`, samples a batch and then:

1. fits the twin critics to the soft Bellman target (`critic_loss`);
2. moves the actor towards actions of high value and high entropy (`actor_loss`);
3. tunes each agent's temperature α towards the target entropy (`temperature_loss`);
4. moves the target critics a little towards the critics.
"""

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
"""The loss to minimise, and the metrics to log."""


class SACState(NamedTuple):
    """Everything that SAC keeps from one update to the next.

    Attributes:
        actor: The policy network.
        critics: The twin Q-networks.
        log_temperature: ln α for each agent, where α is the weight of the entropy bonus.
        targets: The target critics, which are a moving average of the critics.
        optimisers: The optimiser states of the critics, the actor and the temperatures.
        updates: The number of gradient steps so far.
        replay: The contents of the replay buffer.
    """

    actor: Network
    critics: Critics
    log_temperature: Float[Array, " agent"]
    targets: Critics
    optimisers: tuple[Any, Any, Any]
    updates: Int[Array, ""]
    replay: Any


class ISAC(Algorithm):
    """Independent SAC, in which each agent's critics see only its observation and its action."""

    Config = SACConfig
    config: SACConfig
    critics_class: ClassVar[type[Critics]] = Critics
    actions = (Continuous,)
    abilities = ("value", "discount", "time_limit", "credit", "resume")
    weights = ("actor", "critics", "targets", "log_temperature")

    def __init__(self, config: SACConfig, spec: Any, shards: Shards) -> None:
        super().__init__(config, spec, shards)
        if spec.turns:
            raise InputError(f"algo.name: {config.name} cannot play a turn-based game. Use ppo.")
        if not spec.actions.bounded:
            raise InputError(
                f"algo.name: {config.name} squashes its actions into their range, but these have "
                "none. Give them bounds, with a wrapper if need be, or use ppo."
            )
        self.action_middle, self.action_half_width = spec.actions.scale
        self.replay, self.warmup_rollouts = replay_for(config, spec)

    def init(self, key: PRNGKeyArray) -> SACState:
        config = self.config
        actor_key, critic_key = jax.random.split(key)
        actor = SquashedPolicy.new(config.network, self.spec, actor_key).network
        critics = self.critics_class(config.network, self.spec, critic_key)
        log_temperature = jnp.full(self.spec.agents, jnp.log(config.temperature))
        optimisers = (
            self.optimiser.init(critics),
            self.optimiser.init(actor),
            self.optimiser.init(log_temperature),
        )
        example_row = ReplayRow.blank(self.spec, self.spec.agents)
        example_memory = take(actor.initial_memory(1), 0)
        envs_per_shard = config.num_envs // self.shards.count
        return SACState(
            actor=actor,
            critics=critics,
            log_temperature=log_temperature,
            targets=critics,
            optimisers=optimisers,
            updates=jnp.int32(0),
            replay=self.replay.init(example_row, example_memory, envs_per_shard),
        )

    def policy(self, state: SACState) -> SquashedPolicy:
        return SquashedPolicy(state.actor, stochastic=True)

    def buffer(self, state: SACState) -> Any:
        return state.replay

    def workload(self) -> Workload:
        return replay_workload(self.config, self.replay, self.warmup_rollouts)

    def act(
        self, state: Any, memory: Any, timestep: TimeStep, noise: Array, clock: Clock
    ) -> tuple[Any, Array, None]:
        """Sample from the policy, or uniformly at random during the warm-up."""
        memory, action = self.policy(state).decide(memory, timestep, noise)
        random_action = self.spec.actions.stretch(2 * noise - 1)  # type: ignore[union-attr]
        is_untrained = clock.rollouts <= self.warmup_rollouts
        return memory, jnp.where(is_untrained, random_action, action), None

    def update(
        self, state: SACState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[SACState, Metrics]:
        """Store the rollout and, once the warm-up is over, take `updates` gradient steps."""
        reward = self.config.reward_scale * rollout.own_rewards(self.spec)
        replay = self.replay.add(state.replay, rollout, reward)

        # Update the observation statistics. Until learning starts, the targets equal the critics.
        critics = state.critics.observe(rollout.timestep, self.shards)
        state = state._replace(
            actor=state.actor.observe(rollout.timestep, self.shards),
            critics=critics,
            targets=select(state.updates == 0, critics, state.targets),
            replay=None,  # The gradient steps only read the buffer, so they do not carry it.
        )

        gradient_step = partial(self._gradient_step, replay, clock)
        is_ready = clock.rollouts >= self.warmup_rollouts
        state, metrics = steps_if(is_ready, gradient_step, state, key, self.config.updates)
        return state._replace(replay=replay), metrics

    def _gradient_step(
        self, replay: Any, clock: Clock, state: SACState, key: PRNGKeyArray, index: Array
    ) -> tuple[SACState, Metrics]:
        config = self.config
        batch_key, noise_key = jax.random.split(key)
        batch = self.replay.sample(replay, batch_key, config.batch_size // self.shards.count, index)
        noise_shape = (2, *batch.rows.action[1:].shape)
        critic_noise, actor_noise = jax.random.uniform(noise_key, noise_shape)
        total_updates = (clock.total - self.warmup_rollouts) * float(config.updates)
        rate = learning_rate(config, state.updates, total_updates)
        critic_optimiser, actor_optimiser, temperature_optimiser = state.optimisers

        critics, critic_optimiser, critic_metrics = self.optimiser.minimise(
            partial(self.critic_loss, state, batch, critic_noise),
            state.critics,
            critic_optimiser,
            rate * config.critic_lr / config.lr,
        )
        actor, actor_optimiser, actor_metrics = self.optimiser.minimise(
            partial(self.actor_loss, state._replace(critics=critics), batch, actor_noise),
            state.actor,
            actor_optimiser,
            rate,
        )
        log_temperature, temperature_optimiser, _ = self.optimiser.minimise(
            partial(self.temperature_loss, actor_metrics["entropy"]),
            state.log_temperature,
            temperature_optimiser,
            rate,
        )
        targets: Any = optax.incremental_update(critics, state.targets, config.target_tau)

        state = SACState(
            actor=actor,
            critics=critics,
            log_temperature=log_temperature,
            targets=targets,
            optimisers=(critic_optimiser, actor_optimiser, temperature_optimiser),
            updates=state.updates + 1,
            replay=None,
        )
        metrics = critic_metrics | actor_metrics  # So "grad_norm" is the actor's.
        metrics["entropy"] = total(actor_metrics["entropy"])  # This pools the agents.
        metrics["critic_grad_norm"] = critic_metrics["grad_norm"]
        metrics["temperature"] = single(jnp.exp(log_temperature).mean())
        return state, metrics

    def critic_loss(self, state: SACState, batch: Batch, noise: Array, critics: Critics) -> Loss:
        """Return the squared error of both critics against the soft Bellman target.

            target = r + γ (1 − terminated) [min Q_target(s′, a′) − α ln π(a′ | s′)]

        The next action a′ is sampled from the current policy. A sequence in the batch has one more
        row than it has transitions, so each row's successor s′ is the row after it.
        """
        steps = take(batch.rows, np.s_[:-1])
        successor = take(batch.rows.timestep, np.s_[1:])
        if self.config.network.memory == "none":
            _, next_outputs = state.actor(None, successor)
        else:  # A recurrent actor must run from the start of the sequence.
            _, outputs = state.actor(batch.memory, batch.rows.timestep)
            next_outputs = take(outputs, np.s_[1:])
        next_value, _ = self._soft_value(state, state.targets, successor, next_outputs, noise)
        # Marking every step as truncated gives one-step targets, even for an agent that dies.
        truncated = jnp.ones_like(steps.terminated)
        assert self.config.gamma is not None  # A learner's config has its defaults filled in.
        target = agent_returns(
            steps.reward,
            next_value,
            successor,
            steps.terminated,
            truncated,
            gamma=self.config.gamma,
            lam=0,
            common=self.spec.team_reward == "shared",
        )

        unit_action = (steps.action - self.action_middle) / self.action_half_width
        q_values = critics(steps.timestep, unit_action)  # The first axis holds the twins.
        mask = batch.learnable()[..., None] & steps.timestep.alive
        loss = masked_mean(((q_values - target) ** 2).mean(0), mask)
        mean_q = q_values.mean(0)
        return loss, {
            "loss": loss,
            "q_mean": masked_mean(mean_q, mask),
            "explained_variance": explained_variance(mean_q, target, mask),
        }

    def actor_loss(self, state: SACState, batch: Batch, noise: Array, actor: Network) -> Loss:
        """Return the mean of α ln π(a | s) − min Q(s, a), for actions a sampled from `actor`.

        All the agents' actions are sampled afresh, so that no agent learns to respond to the
        outdated actions of its teammates in the replay buffer.
        """
        timestep = take(batch.rows.timestep, np.s_[:-1])
        _, outputs = actor(batch.memory, timestep)
        soft_value, log_density = self._soft_value(state, state.critics, timestep, outputs, noise)
        mask = batch.learnable()[..., None] & timestep.deciding()
        loss = masked_mean(-soft_value, mask)
        entropy_by_agent = jax.vmap(masked_mean, in_axes=-1)(-log_density, mask)
        return loss, {"policy_loss": loss, "entropy": entropy_by_agent}

    def temperature_loss(self, entropy: Mean, log_temperature: Array) -> Loss:
        """Return the mean of ln α × (entropy − target entropy), given each agent's entropy.

        The loss is linear in ln α, and not in α, so its gradient does not vanish when α is small.
        """
        action_size = self.spec.actions.shape[0]
        target_entropy = self.config.target_entropy * action_size
        total_excess = entropy.total - target_entropy * entropy.weight
        return Mean(log_temperature @ total_excess, entropy.weight.sum()), {}

    def _soft_value(
        self, state: SACState, critics: Critics, timestep: TimeStep, outputs: dict, noise: Array
    ) -> tuple[PerAgent, PerAgent]:
        """Sample a from the actor's `outputs`. Return min Q(s, a) − α ln π(a), and ln π(a)."""
        unit_action, log_density = squash(outputs, noise)
        temperature = jnp.exp(state.log_temperature)
        entropy_cost = jnp.where(timestep.has_value(), temperature * log_density, 0)
        q1, q2 = critics(timestep, unit_action)
        # This avoids `min`, whose gradient compares its inputs with its result. That gradient is
        # NaN if the compiler recomputes the inputs with different rounding.
        min_q = jnp.where(q1 < q2, q1, q2)
        return min_q - entropy_cost, log_density


class MASAC(ISAC):
    """Multi-agent SAC, in which the critics see the global state and all the agents' actions."""

    critics_class = CentralCritics
