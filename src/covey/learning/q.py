"""Recurrent Q-learning. Its variants differ in their mixer."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep, blank_timestep
from covey.core.spec import EnvSpec
from covey.learning.config import LearnerConfig
from covey.learning.hooks import Hooks
from covey.learning.off_policy import replay_for, replay_workload, steps_if
from covey.learning.optimiser import Optimiser, learning_rate
from covey.learning.pool import in_seat
from covey.learning.protocol import Clock, Workload
from covey.learning.q_config import QConfig
from covey.learning.q_loss import QModel, q_loss
from covey.learning.replay import Batch, ReplayRow
from covey.maths import choice
from covey.maths.averages import WHOLE, Mean, Metrics, Shards, single
from covey.maths.batching import select, take
from covey.networks.bodies import Head
from covey.networks.custom import CustomMixer
from covey.networks.mixers import Independent
from covey.networks.normaliser import RunningNormaliser
from covey.networks.policy import Action, Noise, Policy, policy_heads


class QState(NamedTuple):
    online: QModel
    target: QModel | None
    optimiser: optax.OptState
    updates: Int[Array, ""]
    replay: Any
    aux: Any = None
    largest_reward: Float[Array, " reward"] | None = None
    pool: Any = None

    @property
    def model(self) -> QModel:
        return self.online


class QLearning(Hooks):
    """As it stands, IQL (Tan 1993). A team's variant sets `team`, and overrides `make_mixer`.

    Attributes:
        mixes_state: The mixer reads the global state, which is then standardised for it.
    """

    Config: ClassVar[type[LearnerConfig]] = QConfig
    config: QConfig
    weights: tuple[str, ...] = ("online/agents", "online", "aux")
    stochastic = False
    mixes_state: ClassVar[bool] = False

    def __init__(self, config: QConfig, spec: EnvSpec, shards: Shards = WHOLE) -> None:
        super().__init__(config, spec, shards)
        self.optimiser = Optimiser(config, shards, agents_apart=not self.team)
        if self.team:
            self.require_team()
        if self.team and config.pool.stored:
            raise InputError(f"algo.pool: one seat learns, so {config.name} has no team. Use iql.")
        if not self.team and config.mixer.factory is not None:
            raise InputError(
                f"algo.mixer.factory: {config.name} has no mixer. Start from vdn or qmix."
            )
        self.replay, self.idle_rollouts = replay_for(config, spec)

    @classmethod
    def heads(cls, config: QConfig, spec: EnvSpec) -> dict[str, Head]:
        return {name: head._replace(gain=1.0) for name, head in policy_heads(spec).items()}

    def make_mixer(self, utilities: int, state_size: int, key: PRNGKeyArray) -> Any:
        """A module that takes utilities and states, [time, env, ...], to the values to learn."""
        return Independent()

    def init(self, key: PRNGKeyArray) -> QState:
        config, (agent_key, mixer_key, *aux_keys) = self.config, jax.random.split(key, 4)
        timestep, factory = blank_timestep(self.spec), config.mixer.factory
        utilities, state_size = timestep.previous_action.size, timestep.global_state().size
        make_mixer = partial(CustomMixer, factory) if factory is not None else self.make_mixer
        standardise = config.network.standardise and (self.mixes_state or factory is not None)
        model = QModel(
            self.make_policy(config, self.spec, agent_key).network,
            make_mixer(utilities, state_size, mixer_key),
            RunningNormaliser.identity(state_size) if standardise else None,
            self.aux_weights(aux_keys[0]),
        )
        if model.independent == self.team:
            raise InputError(
                f"{config.name}: give it both a team's mixer and team = True, or neither."
            )
        row = ReplayRow.blank(self.spec, 1 if self.team else self.spec.agents)
        memory = take(model.agents.initial_memory(1), 0)
        if config.pool.stored:  # It is then handed one seat's steps.
            seen = in_seat(row.timestep, jnp.int32(0), self.spec, team=False)
            action, reward, memory = take((row.action, row.reward, memory), slice(1))
            row = row._replace(timestep=seen, action=action, reward=reward)
        return QState(
            online=model,
            target=model if config.target_network else None,
            optimiser=self.optimiser.init(model),
            updates=jnp.int32(0),
            replay=self.replay.init(row, memory, config.num_envs // self.shards.count),
            aux=self.aux_state(aux_keys[1]),
            largest_reward=jnp.zeros_like(row.reward) if config.rescale_rewards else None,
        )

    def buffer(self, state: QState) -> Any:
        return state.replay

    def policy(self, state: QState) -> Policy:
        return Policy(state.online.agents, self.stochastic)

    def workload(self) -> Workload:
        return replay_workload(self.config, self.replay, self.idle_rollouts)

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        config = self.config
        fallen = jnp.minimum(clock.rollouts / jnp.maximum(config.epsilon_decay * clock.total, 1), 1)
        return config.epsilon_start + (config.epsilon_end - config.epsilon_start) * fallen

    def act(
        self, state: QState, memory: Any, timestep: TimeStep, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, None]:
        assert timestep.legal is not None
        memory, outputs = state.online.agents.step(memory, timestep)
        q, epsilon = outputs["scores"], self.epsilon(clock)
        if self.config.exploration == "epsilon":
            chances = choice.epsilon_greedy(q, timestep.legal, epsilon)
        else:
            chances = jnp.exp(choice.log_softmax(q / jnp.maximum(epsilon, 1e-6), timestep.legal))
        return memory, choice.sample(chances, noise), None

    def update(
        self, state: QState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[QState, Metrics]:
        outcome, (bonus, more) = rollout.outcome, self._bonus(state, rollout)
        team = (outcome.team_reward + bonus.sum(-1))[..., None]
        reward = self.config.reward_scale * (
            team if self.team else rollout.own_rewards(self.spec) + bonus
        )
        replay = self.replay.add(state.replay, rollout, reward)
        if state.largest_reward is not None:
            largest = jnp.maximum(
                state.largest_reward, self.shards.max(jnp.abs(reward).max((0, 1)))
            )
            state = state._replace(largest_reward=largest)
            more |= {"reward_rescale": single(self._rescale(largest))}
        online = state.online.observe(rollout.timestep, self.shards)
        # Until learning starts the target is the online model, statistics and all.
        target = state.target and select(state.updates == 0, online, state.target)
        state = state._replace(online=online, target=target, replay=None)

        step, ready = partial(self._learn, replay, clock), clock.rollouts >= self.idle_rollouts
        state, metrics = steps_if(ready, step, state, key, self.config.updates)
        return state._replace(replay=replay), metrics | more | {
            "epsilon": single(self.epsilon(clock))
        }

    def loss(self, state: QState, batch: Batch) -> tuple[Mean, Metrics]:
        """The loss of `state.online` on a batch from the replay."""
        config = self.config
        metrics, samples, outputs = q_loss(
            state.online,
            state.target,
            batch,
            gamma=config.gamma,
            lam=config.td_lambda,
            double=config.double_q,
            burn_in=config.replay.burn_in if config.replay.kind == "windows" else 0,
        )
        return self.with_aux(metrics["loss"], metrics, state, samples, outputs)

    def _learn(
        self, replay: Any, clock: Clock, state: QState, key: PRNGKeyArray, index: Array
    ) -> tuple[QState, Metrics]:
        """One gradient step, and the target's step after it."""
        config = self.config
        batch = self.replay.sample(replay, key, config.batch_size // self.shards.count, index)
        if state.largest_reward is not None:
            reward = batch.rows.reward * self._rescale(state.largest_reward)
            batch = batch._replace(rows=batch.rows._replace(reward=reward))
        planned = (clock.total - self.idle_rollouts) * float(config.updates)
        rate = learning_rate(config, state.updates, planned)
        online, optimiser, metrics = self.optimiser.minimise(
            lambda online: self.loss(state._replace(online=online), batch),
            state.online,
            state.optimiser,
            rate,
        )
        updates, target = state.updates + 1, state.target
        if target is not None:
            moved = optax.incremental_update(online, target, config.target_tau)
            target = select(updates % config.target_period == 0, moved, target)
        return state._replace(
            online=online, target=target, optimiser=optimiser, updates=updates
        ), metrics

    def _rescale(self, largest: Float[Array, " reward"]) -> Float[Array, " reward"]:
        """The factor for each reward. It never jumps. Agents that share weights share one."""
        largest = jnp.full_like(largest, largest.max()) if self.config.network.shared else largest
        wanted = jnp.where(
            largest > 100, jnp.maximum(100**2 / largest, 1), jnp.maximum(largest, 0.1)
        )
        return jnp.where((largest > 0) & (self.config.reward_scale == 1), wanted / largest, 1)
