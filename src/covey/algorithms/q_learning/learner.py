"""Recurrent Q-learning. Its variants differ in their mixer."""

from functools import partial
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.algorithms.q_learning.config import QConfig
from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep, blank_timestep
from covey.core.spec import EnvSpec
from covey.learning.base import Clock, Workload
from covey.learning.config import LearnerConfig
from covey.learning.hooks import BaseLearner
from covey.learning.off_policy import replay_for, replay_workload, steps_if
from covey.learning.optimiser import Optimiser, learning_rate
from covey.learning.replay import Batch, ReplayRow
from covey.maths import choice
from covey.maths.averages import (
    WHOLE,
    Mean,
    Metrics,
    Shards,
    explained_variance,
    masked_mean,
    single,
)
from covey.maths.batching import select, take
from covey.maths.choice import greedy, pick
from covey.maths.returns import agent_returns, best_value, lambda_returns, per_move
from covey.maths.target import on_cpu
from covey.multiagent.pool import in_seat
from covey.networks.custom import CustomMixer
from covey.networks.mixers import ActionMixer, Chosen, Independent, Mixer, Mixing, TransformerMixer
from covey.networks.network import Network, Outputs
from covey.networks.normaliser import RunningNormaliser
from covey.networks.torsos import Head
from covey.policies.policy import Action, Noise, Policy, policy_heads

QValues = Float[Array, "time sequence agent ... choice"]


class QOutputs(NamedTuple):
    """What a model makes of a sequence: its agents' outputs, and a recurrent mixer's weights."""

    heads: Outputs
    mixing: Mixing | None = None

    @property
    def q(self) -> QValues:
        return self.heads["scores"]


class QSamples(NamedTuple):
    """Replayed steps, [time, sequence]. Take every mean over those who are `alive`.

    Nobody is, in a step that is only padding, or in a `successor` that replay has not kept: that of
    a termination.
    """

    timestep: TimeStep
    action: Action
    successor: TimeStep
    target: Float[Array, "time sequence value"]


class QModel(NamedTuple):
    """The agents and their mixer. The target network is a second copy of all of it."""

    agents: Network
    mixer: Mixer | ActionMixer | TransformerMixer
    state_scaler: RunningNormaliser | None
    aux: Any = None

    @property
    def independent(self) -> bool:
        return isinstance(self.mixer, Independent)

    def observe(self, timestep: TimeStep, shards: Shards) -> "QModel":
        """Update the statistics of observations and of the global state."""
        mixer, scaler, everywhere = self.mixer, self.state_scaler, jnp.ones_like(timestep.first)
        return QModel(
            self.agents.observe(timestep, shards),
            mixer.observe(timestep, shards) if isinstance(mixer, TransformerMixer) else mixer,
            scaler and scaler.observe(timestep.global_state(), everywhere, shards),
            self.aux,
        )

    def __call__(self, memory: tuple[Any, Any], timestep: TimeStep) -> tuple[tuple, QOutputs]:
        """Run over a sequence, from the agents' memory and the mixer's."""
        agents_memory, outputs = self.agents(memory[0], timestep)
        if not isinstance(self.mixer, TransformerMixer):
            return (agents_memory, None), QOutputs(outputs)
        tokens, mixing = self.mixer(memory[1], outputs["token"], timestep)
        return (agents_memory, tokens), QOutputs(outputs, mixing)

    def mix(
        self,
        utilities: Float[Array, "time sequence utility"],
        timestep: TimeStep,
        mixing: Mixing | None = None,
        among: tuple[QValues, Action] | None = None,
    ) -> Float[Array, "time sequence value"]:
        """The values to learn. Dead agents contribute nothing, unless nobody else is left to.

        For an `ActionMixer`, `among` gives the values and the actions that picked the utilities.
        """
        living = _living(timestep, utilities) | ~timestep.alive.any(-1, keepdims=True)
        utilities = jnp.where(living, utilities, 0)
        if isinstance(self.mixer, TransformerMixer):
            assert mixing is not None
            return mixing(utilities)
        state = timestep.global_state()
        state = self.state_scaler(state) if self.state_scaler else state
        if not isinstance(self.mixer, ActionMixer):
            return self.mixer(utilities, state)
        assert among is not None and timestep.legal is not None
        q, action = among
        actions = jax.nn.one_hot(_flat(action), q.shape[-1]) * living[..., None]
        best = jnp.where(living, _flat(best_value(q, q, timestep.legal)), 0)
        return self.mixer(utilities, state, Chosen(actions, best, living))


def read(model: QModel, batch: Batch, burn_in: int) -> QOutputs:
    """The outputs for the rows after the burn-in, through which no gradient flows."""
    timestep = batch.rows.timestep
    memory = (batch.memory, None)
    if burn_in:
        memory, _ = jax.lax.stop_gradient(model)(memory, take(timestep, slice(burn_in)))
    return model(memory, take(timestep, slice(burn_in, None)))[1]


def _read_both(
    online: QModel, target: QModel | None, batch: Batch, burn_in: int
) -> tuple[QOutputs, QOutputs]:
    """A transformer's step is many small launches, so on a GPU the two models share them."""
    if target is None or on_cpu() or not online.agents.config.reads_entities:
        outputs = read(online, batch, burn_in)
        return outputs, jax.lax.stop_gradient(outputs) if target is None else read(
            target, batch, burn_in
        )
    models = jax.tree.map(lambda *pair: jnp.stack(pair), online, target)
    both = jax.vmap(lambda model: read(model, batch, burn_in))(models)
    return take(both, 0), jax.lax.stop_gradient(take(both, 1))


def q_targets(
    target: QModel,
    q_selector: QOutputs,
    q_target: QOutputs,
    batch: Batch,
    *,
    gamma: float,
    lam: float,
) -> Float[Array, "time-1 sequence value"]:
    """The λ-return of every row but the last. `q_selector` picks what `q_target` values."""
    steps = take(batch.rows, slice(-1))
    successors, q_selector, q_target = take(
        (batch.rows.timestep, q_selector, q_target), slice(1, None)
    )
    assert successors.legal is not None
    utilities = _flat(best_value(q_selector.q, q_target.q, successors.legal))
    ends = ~jnp.roll(batch.learnable(), -1, axis=0)
    spec = target.agents.spec
    if target.independent:
        each = partial(_per_value, values=utilities)
        alive, cut, waiting = jax.tree.map(
            each, (successors.alive, successors.cut, successors.waiting)
        )
        seen = successors._replace(alive=alive, cut=cut, waiting=waiting)
        rules: dict[str, Any] = {"common": spec.team_reward == "shared", "turns": spec.turns}
        reward, flags = each(steps.reward), (steps.terminated, ends)
        return agent_returns(reward, utilities, seen, *flags, gamma=gamma, lam=lam, **rules)
    valued = successors._replace(alive=successors.valued())
    among = q_target.q, greedy(q_selector.q, successors.legal)
    next_value = target.mix(utilities, valued, q_target.mixing, among)
    ends |= False if successors.cut is None else successors.cut.any(-1)
    flags = steps.terminated[..., None], ends[..., None]
    waits = jax.tree.map(lambda x: x.all(-1, keepdims=True), successors.waiting)  # All of them.
    return lambda_returns(steps.reward, next_value, *flags, **per_move(waits, gamma, lam))


def q_loss(
    online: QModel,
    target: QModel | None,
    batch: Batch,
    *,
    gamma: float,
    lam: float,
    double: bool,
    burn_in: int,
) -> tuple[Metrics, QSamples, Outputs]:
    """Metrics, whose "loss" is the squared error; the steps; the outputs.

    With no `target`, the online model supplies its own targets.
    """
    outputs, q_target = _read_both(online, target, batch, burn_in)
    own = jax.lax.stop_gradient(outputs)
    batch = Batch(take(batch.rows, slice(burn_in, None)), None)
    teacher = jax.lax.stop_gradient(online) if target is None else target
    targets = q_targets(teacher, own if double else q_target, q_target, batch, gamma=gamma, lam=lam)

    (steps, (heads, mixing)), learnable = take((batch.rows, outputs), slice(-1)), batch.learnable()
    utilities = _flat(pick(heads["scores"], steps.action))
    among = heads["scores"], steps.action
    values, pull_back = jax.vjp(lambda u: online.mix(u, steps.timestep, mixing, among), utilities)
    counted = learnable[..., None]
    if online.independent:
        counted &= _living(steps.timestep, utilities)
    metrics = {
        "loss": masked_mean((values - targets) ** 2, counted),
        "q_mean": masked_mean(values, counted),
        "target_mean": masked_mean(targets, counted),
        "explained_variance": explained_variance(values, targets, counted),
    }
    if not online.independent:
        metrics["credit"] = masked_mean(_credit(pull_back, steps.timestep), learnable)
    successor = take(batch.rows.timestep, slice(1, None))
    real, kept = learnable[..., None], (learnable & ~steps.terminated)[..., None]
    seen = QSamples(
        steps.timestep._replace(alive=steps.timestep.alive & real),
        steps.action,
        successor._replace(alive=successor.alive & kept),
        targets,
    )
    return metrics, seen, heads


def _credit(pull_back: Any, timestep: TimeStep) -> Float[Array, "time sequence agent"]:
    """Each agent's share of ∂Q_tot/∂q."""
    (slopes,) = pull_back(jnp.ones((*timestep.first.shape, 1)))
    slopes = jnp.abs(jax.lax.stop_gradient(slopes)).reshape(*timestep.alive.shape, -1).sum(-1)
    return slopes / jnp.maximum(slopes.sum(-1, keepdims=True), 1e-30)


def _flat(chosen: Float[Array, "time sequence agent ..."]) -> Float[Array, "time sequence utility"]:
    """One utility for each of each agent's k choices."""
    return chosen.reshape(*chosen.shape[:2], -1)


def _per_value(per_agent: Array, values: Array) -> Array:
    return jnp.repeat(per_agent, values.shape[-1] // per_agent.shape[-1], axis=-1)


def _living(timestep: TimeStep, utilities: Array) -> Bool[Array, "time sequence utility"]:
    return _per_value(timestep.alive, utilities)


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


class QLearning(BaseLearner):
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
