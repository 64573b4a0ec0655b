"""Recurrent Q-learning. IQL, VDN, QMIX and TransfQMix differ only in network and mixer."""

from functools import partial
from typing import Annotated, Any, ClassVar, Literal, NamedTuple, Self

import jax
import jax.numpy as jnp
import optax
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field, model_validator

from covey.core import choice
from covey.core.averages import WHOLE, Means, Shards, single
from covey.core.batching import if_any, select, take, total
from covey.core.errors import InputError
from covey.core.rollout import Percept, Rollout, blank_percept
from covey.core.settings import Count, CountOrZero, Fraction, Word, default
from covey.core.spec import Continuous, Entities, EnvSpec
from covey.learners.optimiser import Optimiser, learning_rate
from covey.learners.protocol import Clock, LearnerConfig, Workload
from covey.learners.q_loss import QModel, q_loss
from covey.learners.replay import ReplayConfig, Row, make_replay
from covey.networks.bodies import Head
from covey.networks.mixers import Mixer, MixerConfig, TransformerMixer, make_mixer
from covey.networks.network import Network
from covey.networks.policy import Action, Noise, Policy
from covey.networks.scaler import Scaler

# Replay has no stored tokens for the mixer, so its windows need a burn-in.
_TRANSFQMIX: dict[str, dict[str, Any]] = {
    "network": {"memory": "transformer", "memory_width": 32},
    "replay": {"burn_in": 4},
}


class QConfig(LearnerConfig):
    name: Annotated[Literal["iql", "vdn", "qmix", "transfqmix"], Word] = "qmix"
    """iql, vdn, qmix or transfqmix."""
    batch_size: Count = 32
    """Sequences in each gradient step."""
    updates: Count = 1
    """Gradient steps after each rollout."""
    warmup_steps: CountOrZero = 2000
    """Environment steps taken before learning starts."""
    td_lambda: Fraction = 0.6
    """λ of the TD(λ) target; 0 is the one-step target."""
    double_q: bool = True
    """The online network picks the next action that the target network values."""
    target_network: bool = True
    """If off, the online network supplies its own targets, as in PQN."""
    target_period: Count = 100
    """Gradient steps between updates of the target network."""
    target_tau: Annotated[Fraction, Field(gt=0)] = 1.0
    """How far each of those moves it: 1 is a hard copy, less is Polyak averaging."""
    exploration: Annotated[Literal["epsilon", "boltzmann"], Word] = "epsilon"
    """epsilon (ε-greedy), or boltzmann: sampling from softmax(Q / ε), with ε as the temperature."""
    epsilon_start: Fraction = 1.0
    """ε at the start."""
    epsilon_end: Fraction = 0.05
    """ε after it has fallen."""
    epsilon_decay: Fraction = 0.2
    """The share of the run's steps over which ε falls, linearly."""
    replay: ReplayConfig = ReplayConfig()
    mixer: MixerConfig = MixerConfig()

    # Nearer 1, values can run away in a task that only ever ends by its time limit.
    gamma: Fraction = default(LearnerConfig, "gamma", 0.95)

    @model_validator(mode="before")
    @classmethod
    def _transfqmix_defaults(cls, given: Any) -> Any:
        if isinstance(given, dict) and str(given.get("name")).lower() == "transfqmix":
            for group, defaults in _TRANSFQMIX.items():
                if isinstance(chosen := given.get(group) or {}, dict):
                    given = given | {group: defaults | chosen}
        return given

    @model_validator(mode="after")
    def _transfqmix_has_tokens(self) -> Self:
        if self.name == "transfqmix" and not self.network.reads_entities:
            raise InputError(
                "algo.network.memory: transfqmix mixes with the tokens of transformer agents. "
                "Set it to transformer, or use qmix."
            )
        return self

    @model_validator(mode="after")
    def _no_replay_uses_every_environment(self) -> Self:
        if self.replay.kind == "none" and self.updates * self.batch_size < self.num_envs:
            raise InputError(
                f"algo.updates: with no replay, {self.updates} × {self.batch_size} sequences would "
                f"leave some of the {self.num_envs} environments unused. "
                f"Raise it to {-(-self.num_envs // self.batch_size)} or more."
            )
        return self

    def heads(self, spec: EnvSpec) -> dict[str, Head]:
        assert not isinstance(spec.actions, Continuous)
        return {"scores": Head((*spec.actions.shape, spec.actions.choices), gain=1.0)}

    def as_data(self) -> dict[str, float | int]:
        return super().as_data() | {"target_period": self.target_period}

    @property
    def divisible(self) -> dict[str, int]:
        return super().divisible | {"algo.batch_size": self.batch_size}


class QState(NamedTuple):
    online: QModel
    target: QModel | None
    optimiser: optax.OptState
    updates: Int[Array, ""]
    replay: Any


class QLearner:
    """See `Learner`."""

    weights: ClassVar[tuple[str, ...]] = ("online/agents", "online")

    def __init__(self, config: QConfig, spec: EnvSpec, shards: Shards = WHOLE) -> None:
        _check_fit(config, spec)
        self.config, self.spec, self.shards = config, spec, shards
        self.optimiser = Optimiser(config, shards)
        self.replay, steps_needed = make_replay(
            config.replay,
            num_envs=config.num_envs,
            rollout_steps=config.rollout_steps,
            horizon=spec.horizon,
            observation=spec.observation,
        )
        steps_needed = max(steps_needed * config.num_envs, config.warmup_steps, 1)
        self.idle_rollouts = (steps_needed - 1) // config.rollout_size

    def init(self, key: PRNGKeyArray) -> QState:
        config, spec = self.config, self.spec
        agent_key, mixer_key = jax.random.split(key)
        percept = blank_percept(spec)
        utilities, state_size = percept.previous_action.size, percept.global_state().size
        reads_state = config.name == "qmix" or config.mixer.factory is not None
        mixer: Mixer | TransformerMixer
        if config.name == "transfqmix" and config.mixer.factory is None:
            layout = spec.state if isinstance(spec.state, Entities) else Entities(1, state_size)
            mixer = TransformerMixer(config.mixer, config.network, layout, mixer_key)
        else:
            mixer = make_mixer(config.name, config.mixer, utilities, state_size, mixer_key)
        model = QModel(
            Network(config.network, spec, config.heads(spec), agent_key),
            mixer,
            Scaler.identity(state_size) if reads_state and config.network.standardise else None,
        )
        reward, flag = jnp.zeros(spec.agents if model.independent else 1), percept.first
        row = Row(percept, percept.previous_action, reward, flag, flag)
        memory = take(model.agents.initial_memory(1), 0)
        return QState(
            online=model,
            target=model if config.target_network else None,
            optimiser=self.optimiser.init(model),
            updates=jnp.int32(0),
            replay=self.replay.init(row, memory, config.num_envs // self.shards.count),
        )

    def initial_memory(self, state: QState, envs: int) -> Any:
        return state.online.agents.initial_memory(envs)

    def policy(self, state: QState) -> Policy:
        return Policy(state.online.agents, stochastic=False)

    def workload(self) -> Workload:
        batch_steps = self.config.batch_size * (self.replay.rows - 1)
        return Workload(
            self.config.updates, batch_steps, "Lower algo.batch_size", self.idle_rollouts
        )

    def epsilon(self, clock: Clock) -> Float[Array, ""]:
        config = self.config
        fallen = jnp.minimum(clock.rollouts / jnp.maximum(config.epsilon_decay * clock.total, 1), 1)
        return config.epsilon_start + (config.epsilon_end - config.epsilon_start) * fallen

    def act(
        self, state: QState, memory: Any, percept: Percept, noise: Noise, clock: Clock
    ) -> tuple[Any, Action, None]:
        assert percept.legal is not None
        memory, outputs = state.online.agents.step(memory, percept)
        q, epsilon = outputs["scores"], self.epsilon(clock)
        if self.config.exploration == "epsilon":
            chances = choice.epsilon_greedy(q, percept.legal, epsilon)
        else:
            chances = jnp.exp(choice.log_softmax(q / jnp.maximum(epsilon, 1e-6), percept.legal))
        return memory, choice.sample(chances, noise), None

    def update(
        self, state: QState, rollout: Rollout, key: PRNGKeyArray, clock: Clock
    ) -> tuple[QState, Means]:
        outcome = rollout.outcome
        reward = outcome.reward if state.online.independent else outcome.team_reward[..., None]
        replay = self.replay.add(state.replay, rollout, self.config.reward_scale * reward)
        online = state.online.observe(rollout.percept, self.shards)
        # Until learning starts the target is the online model, statistics and all.
        target = state.target and select(state.updates == 0, online, state.target)
        state = state._replace(online=online, target=target, replay=None)

        # Traced once, though it is needed both for the figures' shapes and for the branch.
        learn = partial(jax.jit(self._learn_round), state, replay, key, clock)
        nothing = jax.tree.map(jnp.zeros_like, jax.eval_shape(learn)[1])
        state, figures = if_any(clock.rollouts >= self.idle_rollouts, learn, (state, nothing))
        return state._replace(replay=replay), figures | {"epsilon": single(self.epsilon(clock))}

    def _learn_round(
        self, state: QState, replay: Any, key: PRNGKeyArray, clock: Clock
    ) -> tuple[QState, Means]:
        count = self.config.updates
        state, figures = jax.lax.scan(
            lambda state, draw: self._learn(state, replay, *draw, clock),
            state,
            (jax.random.split(key, count), jnp.arange(count)),
        )
        return state, total(figures)

    def _learn(
        self, state: QState, replay: Any, key: PRNGKeyArray, index: Array, clock: Clock
    ) -> tuple[QState, Means]:
        """One gradient step, and the target's step after it."""
        config = self.config
        batch = self.replay.sample(replay, key, config.batch_size // self.shards.count, index)
        gradient, figures = jax.grad(q_loss, has_aux=True)(
            state.online,
            state.target,
            batch,
            gamma=config.gamma,
            lam=config.td_lambda,
            double=config.double_q,
            burn_in=config.replay.burn_in if config.replay.kind == "windows" else 0,
        )
        planned = (clock.total - self.idle_rollouts) * float(config.updates)
        rate = learning_rate(config, state.updates, planned)
        online, optimiser, more = self.optimiser.step(
            state.online, state.optimiser, gradient, figures["loss"].weight, rate
        )
        updates, target = state.updates + 1, state.target
        if target is not None:
            moved = optax.incremental_update(online, target, config.target_tau)
            target = select(updates % config.target_period == 0, moved, target)
        return QState(online, target, optimiser, updates, None), figures | more


def _check_fit(config: QConfig, spec: EnvSpec) -> None:
    if isinstance(spec.actions, Continuous):
        raise InputError(
            f"algo.name: {config.name} needs discrete actions, and this environment's are "
            "continuous. Use the preset ppo or mappo."
        )
    if config.name != "iql" and spec.team_reward is None:
        raise InputError(
            f"algo.name: {config.name} learns one value for the whole team, but this environment's "
            "agents have opposed rewards, so there is no team reward. Use iql or ppo."
        )
    if config.name == "iql" and config.mixer.factory is not None:
        raise InputError("algo.mixer.factory: iql has no mixer. Start from vdn or qmix.")
