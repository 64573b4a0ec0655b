"""One iteration of training, as a pure function: collect a rollout, learn from it, and measure it.

`Trainer.update` is that iteration. It has two collaborators. The collector plays the environment
(`rollouts/jax_collector.py`), and the learner is the algorithm (`algorithms/`), which chooses the
actions and updates the weights. All that changes between iterations is in one `TrainState`.

The code here is written for one shard of one seed. `programs.py` maps it over all seeds and
shards and compiles it, and `loop.py` calls the compiled program until the run ends.
"""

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
from covey.envs.variation import training_progress
from covey.envs.wrappers import Wrapper
from covey.learning.base import Clock
from covey.maths.averages import UNSHARDED, LoggedMean, Metrics, Shards, masked_mean, single
from covey.maths.batching import as_arrays
from covey.planning.learner import build_learner
from covey.planning.plan import make_plan
from covey.planning.task import for_algorithms, make_task
from covey.policies.policy import AbstractPolicy, Action, Noise
from covey.rollouts.collectors import make_collector
from covey.rollouts.episodes import EpisodeAccumulator, group_returns, step_totals
from covey.rollouts.protocol import Act
from covey.training.contracts import checked_state, checked_step, checked_update
from covey.training.dead_agents import dead_are_paid, treat_dead_as_alive

EVENT_PREFIX = "env.check/"
"""The metrics with this prefix count events for the environment checks, and are not logged."""


class CollectorState(NamedTuple):
    """The episodes under way. They can be discarded and restarted with no loss of learning.

    Attributes:
        envs: The state of the parallel environments, or None if they run in worker processes.
        carry: What the learner's `act` carries from step to step, such as hidden states.
        episodes: The running totals of each episode, for the log.
    """

    envs: Any
    carry: Any
    episodes: EpisodeAccumulator


class TrainState(NamedTuple):
    """Everything that one shard of one seed needs to continue training.

    Attributes:
        learner: The algorithm's state: its weights, its optimiser's state and any replay buffer.
        key: The raw data of the random key for the next step.
        rollouts: The number of rollouts so far, which is also the number of calls to `update`.
        pays_dead: Whether the environment has yet rewarded a dead agent (see `dead_agents.py`).
            It is None if agents learn from the team's reward.
    """

    learner: Any
    collector: Any  # A `CollectorState`.
    key: UInt32[Array, " key"]
    rollouts: Int[Array, ""]
    pays_dead: Bool[Array, ""] | None = None


class Trainer:
    """The pure `init` and `update` of an experiment, to compile or transform in your own loop.

    Example:
        trainer = covey.Trainer(covey.load_experiment("vdn/spread"))
        state = trainer.init(jax.random.key(0))
        state, metrics = jax.jit(trainer.update)(state)
    """

    def __init__(
        self, experiment: Experiment, env: Env | None = None, shards: Shards = UNSHARDED
    ) -> None:
        task = make_task(experiment.env, env)
        self.plan = make_plan(experiment, task)
        self.task = for_algorithms(task, list(self.plan.algorithms.values()))
        self.collector = make_collector(self.task)
        self.shards = shards
        self.learner = build_learner(self.plan, self.task.spec, shards)

    @property
    def experiment(self) -> Experiment:
        """The settings, with every default filled in."""
        return self.plan.experiment

    def init(self, key: PRNGKeyArray, shard: ArrayLike = 0) -> TrainState:
        """Return the state before training. The shards of a seed share `key`, and so weights."""
        if self.experiment.init_from or self.experiment.algo.sources() or self.plan.frozen:
            raise InputError(
                "A Trainer cannot load weights from other runs. Use covey.train for init_from, "
                "algo.pool.members and frozen groups."
            )
        return self.fresh_state(key, shard)

    def fresh_state(self, key: PRNGKeyArray, shard: ArrayLike) -> TrainState:
        """Return a randomly initialised state, with none of the weights from other runs."""
        learner_key, shared_key = jax.random.split(key)
        env_key, shard_key = jax.random.split(jax.random.fold_in(shared_key, shard))
        learner_state = checked_state(self.learner, self.learner.init(learner_key))

        spec = self.task.spec
        num_envs = self.experiment.algo.num_envs // self.shards.count
        num_metrics = len(self.task.metric_names)
        collector_state = CollectorState(
            envs=self.collector.init(env_key, num_envs),
            carry=as_arrays(self.learner.initial_carry(learner_state, num_envs)),
            episodes=EpisodeAccumulator.empty(num_envs, spec.agents, num_metrics, spec.horizon),
        )
        return TrainState(
            learner=learner_state,
            collector=collector_state,
            key=jax.random.key_data(shard_key),
            rollouts=jnp.int32(0),
            pays_dead=jnp.array(False) if self._tracks_rewards_of_the_dead() else None,
        )

    def update(
        self, state: TrainState, total: ArrayLike | None = None
    ) -> tuple[TrainState, Metrics]:
        """Collect one rollout and learn from it. Return the next state, and metrics for the log.

        A metric's `value` is NaN if it had no samples, as when no episode ended.

        Args:
            total: The number of rollouts over which schedules, such as the learning rate's, run.
                By default they end at the experiment's `total_steps`.
        """
        if total is None:
            total = self.experiment.total_rollouts
        act, collect_key = self.make_act(state, total)
        # A learner with a pool of partners chooses each partner's environment settings.
        seat_settings = self.learner.reset_options(state.learner, Wrapper(self.task.env).seats)
        collector = self.collector
        if self.task.curricula:
            collector = collector.at(training_progress(state.rollouts, total))
        envs, rollout = collector.collect(
            state.collector.envs,
            act,
            state.collector.carry,
            collect_key,
            self.experiment.algo.rollout_steps,
            seat_settings,
        )
        state = state._replace(collector=state.collector._replace(envs=envs))
        return self.learn(state, rollout, total)

    def make_act(self, state: TrainState, total: ArrayLike) -> tuple[Act, PRNGKeyArray]:
        """Return the function that chooses actions in the next rollout, and the rollout's key."""
        clock = Clock(state.rollouts, jnp.asarray(total))
        _, collect_key, _ = _split_key(state)

        def act(carry: Any, timestep: TimeStep, noise: Noise) -> tuple[Any, Action, Any]:
            result = self.learner.act(state.learner, carry, timestep, noise, clock)
            return checked_step(result, noise)

        return act, collect_key

    def learn(
        self, state: TrainState, rollout: Rollout, total: ArrayLike
    ) -> tuple[TrainState, Metrics]:
        """Update the learner from a rollout. This is the second half of `update`.

        It is called directly for a Python environment, whose rollouts are collected outside JAX.
        """
        clock = Clock(state.rollouts, jnp.asarray(total))
        next_key, _, learn_key = _split_key(state)

        pays_dead = state.pays_dead
        training_rollout = rollout
        if pays_dead is not None:
            pays_dead |= dead_are_paid(rollout)
            if any(algo.network.may_listen for algo in self.plan.algorithms.values()):
                training_rollout = rollout.with_hearing()  # The dead must stay silent.
            training_rollout = treat_dead_as_alive(training_rollout, pays_dead)

        result = self.learner.update(state.learner, training_rollout, learn_key, clock)
        learner_state, learner_metrics = checked_update(result, state.learner)
        episodes, rollout_metrics = self._measure(state.collector.episodes, rollout)

        next_state = TrainState(
            learner=learner_state,
            collector=CollectorState(state.collector.envs, rollout.last_carry, episodes),
            key=jax.random.key_data(next_key),
            rollouts=state.rollouts + 1,
            pays_dead=pays_dead,
        )
        metrics = learner_metrics | rollout_metrics
        for option in self.task.curricula:
            value = option.at(training_progress(state.rollouts, total))
            metrics[f"curriculum/{option.name}"] = single(value)
        return next_state, {name: LoggedMean(*mean) for name, mean in metrics.items()}

    def survey(self) -> Survey:
        """Return an empty tally of the events that the environment checks look for."""
        return Survey(self.task, self.experiment.env, self.experiment.groups)

    def with_shards(self, shards: Shards) -> "Trainer":
        """Return a trainer for one of several shards of a seed."""
        other = copy.copy(self)
        other.plan = self.plan.with_shards(shards.count)
        other.shards = shards
        other.learner = build_learner(other.plan, self.task.spec, shards)
        return other

    def with_traced_settings(self, numbers: Mapping[str, ArrayLike]) -> "Trainer":
        """Return a trainer with other values for the settings in `algo.as_data()`.

        The values may be traced, so that one compiled program serves any learning rate.
        """
        if not numbers:
            return self
        algo = self.experiment.algo.model_copy(update=numbers)
        other = copy.copy(self)
        other.learner = make_learner(algo, self.task.spec, self.shards)
        return other

    def policy(self, state: TrainState) -> AbstractPolicy:
        return self.learner.policy(state.learner)

    def _tracks_rewards_of_the_dead(self) -> bool:
        """Return whether agents learn from individual rewards, which may go on after death."""
        if self.experiment.env.uses_format_2_rules:
            # Runs that earlier releases stored always value a dead agent at 0.
            return False
        team_reward = self.task.spec.team_reward
        if team_reward == "shared":
            return False
        is_one_team = (
            not self.plan.has_several_groups and find_algorithm(self.experiment.algo.name).team
        )
        return not (is_one_team and team_reward)

    def _measure(
        self, episodes: EpisodeAccumulator, rollout: Rollout
    ) -> tuple[EpisodeAccumulator, Metrics]:
        """Add a rollout to the episodes' totals, and return those with the rollout's metrics."""
        outcome = rollout.outcome
        # A resume may abandon the episodes under way, whose totals must not run on into new ones.
        totals = jnp.where(rollout.timestep.first[0, :, None], 0, episodes.totals)
        episodes = episodes._replace(totals=totals)
        ended = outcome.ended
        episodes, stats = episodes.add(step_totals(outcome), ended, self.task.metric_names)
        stats |= group_returns(self.experiment.groups, stats["agent_returns"])
        metrics = {f"train/{name}": masked_mean(value, ended) for name, value in stats.items()}

        rewards = jnp.concatenate([outcome.team_reward[..., None], outcome.reward], -1)
        metrics["lowest_reward"] = single(rewards.min())
        metrics["highest_reward"] = single(rewards.max())

        action_space = self.task.spec.actions
        if not isinstance(action_space, Continuous):
            taken = jax.nn.one_hot(rollout.action, action_space.choices)
            metrics["action_frequencies"] = masked_mean(taken, rollout.timestep.alive)

        for name, count in self.survey().count(rollout.timestep, outcome).items():
            metrics[EVENT_PREFIX + name] = single(count)
        return episodes, metrics


def _split_key(state: TrainState) -> PRNGKeyArray:
    """Return three keys: the next state's, one for collecting, and one for learning."""
    return jax.random.split(jax.random.wrap_key_data(state.key), 3)
