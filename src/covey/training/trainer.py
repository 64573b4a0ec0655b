"""Training as pure functions of one pytree: collect a rollout, learn from it, keep count."""

import copy
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Bool, Int, PRNGKeyArray, UInt32

from covey.config.experiment import Experiment
from covey.config.registry import find_algorithm, make_learner
from covey.core.errors import InputError
from covey.core.rollout import Rollout, TimeStep
from covey.core.spec import Continuous
from covey.envs.checks.survey import Survey
from covey.envs.protocol import Env
from covey.envs.wrappers import Wrapper
from covey.learning.base import Clock
from covey.maths.averages import WHOLE, LoggedMean, Metrics, Shards, masked_mean, single
from covey.maths.batching import as_arrays
from covey.planning.learner import build_learner
from covey.planning.plan import make_plan
from covey.planning.task import for_algorithms, make_task
from covey.policies.policy import AbstractPolicy, Action, Noise
from covey.rollouts.collectors import make_collector
from covey.rollouts.episodes import EpisodeAccumulator, group_returns, measures
from covey.rollouts.protocol import Act
from covey.training.contracts import checked_state, checked_step, checked_update
from covey.training.dead_agents import dead_are_paid, with_dead_waiting

EVENTS = "sign/"
"""The metrics with this prefix count events for the environment checks, and are not logged."""


class CollectorState(NamedTuple):
    """The episodes under way. It can be thrown away and begun afresh with no loss of learning."""

    envs: Any
    carry: Any
    episodes: EpisodeAccumulator


class TrainState(NamedTuple):
    """All that one shard of one seed needs to go on.

    Attributes:
        pays_dead: Whether a dead agent has yet been paid a reward of its own, if that matters.
    """

    learner: Any
    collector: Any  # A `CollectorState`.
    key: UInt32[Array, " key"]
    rollouts: Int[Array, ""]
    pays_dead: Bool[Array, ""] | None = None


class Trainer:
    """The pure `init` and `update` of an experiment, to compile or transform in your own loop.

    trainer = covey.Trainer(covey.load_experiment("vdn/spread"))
    state = trainer.init(jax.random.key(0))
    state, metrics = jax.jit(trainer.update)(state)
    """

    def __init__(
        self, experiment: Experiment, env: Env | None = None, shards: Shards = WHOLE
    ) -> None:
        task = make_task(experiment.env, env)
        self.plan = make_plan(experiment, task)
        self.task = for_algorithms(task, list(self.plan.learners.values()))
        self.collector = make_collector(self.task)
        self.shards = shards
        self.learner = build_learner(self.plan, self.task.spec, shards)

    @property
    def experiment(self) -> Experiment:
        """The settings, with every default filled in."""
        return self.plan.experiment

    def init(self, key: PRNGKeyArray, shard: ArrayLike = 0) -> TrainState:
        """A new state. The shards of a seed share `key`, and so their weights."""
        if self.experiment.init_from or self.experiment.algo.sources() or self.plan.frozen:
            raise InputError(
                "init_from, algo.pool and frozen groups need covey.train, which reads their runs."
            )
        return self.fresh_state(key, shard)

    def fresh_state(self, key: PRNGKeyArray, shard: ArrayLike) -> TrainState:
        """`init`, without the weights that come from other runs."""
        learner_key, shared_key = jax.random.split(key)
        env_key, own_key = jax.random.split(jax.random.fold_in(shared_key, shard))
        learner = checked_state(self.learner, self.learner.init(learner_key))
        spec, count = self.task.spec, self.experiment.algo.num_envs // self.shards.count
        collector = CollectorState(
            self.collector.init(env_key, count),
            as_arrays(self.learner.initial_carry(learner, count)),
            EpisodeAccumulator.empty(count, spec.agents, len(self.task.metric_names), spec.horizon),
        )
        pays_dead = jnp.array(False) if self._learns_own_rewards() else None
        return TrainState(learner, collector, jax.random.key_data(own_key), jnp.int32(0), pays_dead)

    def update(
        self, state: TrainState, total: ArrayLike | None = None
    ) -> tuple[TrainState, Metrics]:
        """One rollout and the learning that follows it, and metrics for the log.

        Schedules end after `total` rollouts; by default, at the experiment's `total_steps`.
        A metric's `value` is NaN if it had no samples, as when no episode ended.
        """
        total = self.experiment.total_rollouts if total is None else total
        envs = state.collector.envs
        carry = state.collector.carry
        steps = self.experiment.algo.rollout_steps
        act, key = self.actor(state, total)
        seats = self.learner.reset_options(state.learner, Wrapper(self.task.env).seats)
        envs, rollout = self.collector.collect(envs, act, carry, key, steps, seats)
        state = state._replace(collector=state.collector._replace(envs=envs))
        return self.learn(state, rollout, total)

    def actor(self, state: TrainState, total: ArrayLike) -> tuple[Act, PRNGKeyArray]:
        """How to act during the next rollout, and the key for all that is random in it."""
        clock = Clock(state.rollouts, jnp.asarray(total))
        _, collect_key, _ = jax.random.split(jax.random.wrap_key_data(state.key), 3)

        def act(carry: Any, timestep: TimeStep, noise: Noise) -> tuple[Any, Action, Any]:
            return checked_step(
                self.learner.act(state.learner, carry, timestep, noise, clock), noise
            )

        return act, collect_key

    def learn(
        self, state: TrainState, rollout: Rollout, total: ArrayLike
    ) -> tuple[TrainState, Metrics]:
        """The rest of `update`, once its rollout has been collected."""
        clock = Clock(state.rollouts, jnp.asarray(total))
        envs, _, episodes = state.collector
        pays_dead = state.pays_dead
        key, _, learn_key = jax.random.split(jax.random.wrap_key_data(state.key), 3)
        shown = rollout
        if pays_dead is not None:
            pays_dead |= dead_are_paid(rollout)
            shown = with_dead_waiting(rollout, pays_dead)
        result = self.learner.update(state.learner, shown, learn_key, clock)
        learner, learned = checked_update(result, state.learner)
        episodes, played = self._describe(episodes, rollout)

        collector = CollectorState(envs, rollout.last_carry, episodes)
        state = TrainState(
            learner, collector, jax.random.key_data(key), state.rollouts + 1, pays_dead
        )
        return state, {name: LoggedMean(*mean) for name, mean in (learned | played).items()}

    def survey(self) -> Survey:
        """Return an empty survey of the environment, as this experiment reads it."""
        return Survey(self.task, self.experiment.env, self.experiment.groups)

    def with_shards(self, shards: Shards) -> "Trainer":
        """Return a trainer for one of several shards of a seed."""
        other = copy.copy(self)
        other.plan = self.plan.with_shards(shards.count)
        other.shards = shards
        other.learner = build_learner(other.plan, self.task.spec, shards)
        return other

    def with_numbers(self, numbers: Mapping[str, ArrayLike]) -> "Trainer":
        """A trainer with other values, which may be traced, for settings of `algo.as_data()`."""
        if not numbers:
            return self
        other, algo = copy.copy(self), self.experiment.algo.model_copy(update=numbers)
        other.learner = make_learner(algo, self.task.spec, self.shards)
        return other

    def policy(self, state: TrainState) -> AbstractPolicy:
        return self.learner.policy(state.learner)

    def _learns_own_rewards(self) -> bool:
        """Format 2 always took a dead agent's value for 0, and its runs go on doing so."""
        rule = self.task.spec.team_reward
        if self.experiment.env.format < 3 or rule == "shared":
            return False
        is_one_team = not self.plan.is_joint and find_algorithm(self.experiment.algo.name).team
        return not (is_one_team and rule)

    def _describe(
        self, episodes: EpisodeAccumulator, rollout: Rollout
    ) -> tuple[EpisodeAccumulator, Metrics]:
        """Metrics of the episodes that ended, of the rewards, and of living agents' actions."""
        ended, actions = rollout.outcome.ended, self.task.spec.actions
        # A resume may abandon the episodes under way, whose totals must not run on into new ones.
        totals = jnp.where(rollout.timestep.first[0, :, None], 0, episodes.totals)
        episodes, stats = episodes._replace(totals=totals).add(
            measures(rollout.outcome), ended, self.task.metric_names
        )
        stats |= group_returns(self.experiment.groups, stats["agent_returns"])
        metrics = {f"train/{name}": masked_mean(value, ended) for name, value in stats.items()}
        paid = jnp.concatenate([rollout.outcome.team_reward[..., None], rollout.outcome.reward], -1)
        metrics |= {"lowest_reward": single(paid.min()), "highest_reward": single(paid.max())}
        if not isinstance(actions, Continuous):
            taken = jax.nn.one_hot(rollout.action, actions.choices)
            metrics["action_frequencies"] = masked_mean(taken, rollout.timestep.alive)
        counts = self.survey().count(rollout.timestep, rollout.outcome)
        return episodes, metrics | {EVENTS + name: single(n) for name, n in counts.items()}
