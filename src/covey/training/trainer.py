"""Training as pure functions of one pytree: collect a rollout, learn from it, keep count."""

import copy
from collections.abc import Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Int, PRNGKeyArray, UInt32

from covey.core.averages import WHOLE, Means, Shards, masked_mean
from covey.core.errors import InputError
from covey.core.rollout import Rollout
from covey.core.spec import Continuous
from covey.envs.host.env import HostTask
from covey.envs.protocol import Env
from covey.learners.pool import PoolLearner
from covey.learners.protocol import Clock
from covey.networks.policy import Policy
from covey.training import collector
from covey.training.episodes import Tracker, measures, track
from covey.training.experiment import Experiment, make_learner, make_task


class World(NamedTuple):
    """The episodes under way. It can be thrown away and begun afresh with no loss of learning."""

    envs: Any  # A `collector.Envs`, or None if worker processes hold the environments.
    memory: Any
    tracker: Tracker


class TrainState(NamedTuple):
    """All that one shard of one seed needs to go on."""

    learner: Any
    world: Any  # A `World`.
    key: UInt32[Array, " key"]
    rollouts: Int[Array, ""]


class Trainer:
    """The pure `init` and `update` of an experiment, to compile or transform in your own loop.

    trainer = covey.Trainer(covey.load_experiment("vdn/spread"))
    state = trainer.init(jax.random.key(0))
    state, figures = jax.jit(trainer.update)(state)
    """

    def __init__(
        self, experiment: Experiment, env: Env | None = None, shards: Shards = WHOLE
    ) -> None:
        self.experiment, self.shards = experiment, shards
        self.task = make_task(experiment.env, env)
        self.learner = make_learner(experiment.algo, self.task.spec, shards)

    def init(self, key: PRNGKeyArray, shard: ArrayLike = 0) -> TrainState:
        """A new state. The shards of a seed share `key`, and so their weights."""
        if self.experiment.init_from or isinstance(self.learner, PoolLearner):
            raise InputError("init_from and algo.pool need covey.train, which reads their runs.")
        return self.fresh_state(key, shard)

    def fresh_state(self, key: PRNGKeyArray, shard: ArrayLike) -> TrainState:
        """`init`, without the weights that come from other runs."""
        learner_key, shared_key = jax.random.split(key)
        env_key, own_key = jax.random.split(jax.random.fold_in(shared_key, shard))
        learner = self.learner.init(learner_key)
        spec, count = self.task.spec, self.experiment.algo.num_envs // self.shards.count
        world = World(
            None if isinstance(self.task, HostTask) else collector.start(self.task, env_key, count),
            self.learner.initial_memory(learner, count),
            Tracker.empty(count, spec.agents, len(self.task.metric_names), spec.horizon),
        )
        return TrainState(learner, world, jax.random.key_data(own_key), jnp.int32(0))

    def update(self, state: TrainState, total: ArrayLike | None = None) -> tuple[TrainState, Means]:
        """One rollout and the learning that follows it, and figures for the log.

        Schedules end after `total` rollouts; by default, at the experiment's `total_steps`.
        """
        total = self.experiment.total_rollouts if total is None else total
        world, steps = state.world, self.experiment.algo.rollout_steps
        if isinstance(self.task, HostTask):
            self.task.env.refuse()
        act, key = self.actor(state, total)
        seats = None
        if isinstance(self.learner, PoolLearner):
            seats = self.learner.seats(state.learner, self.task.seats)
        envs, rollout = collector.collect(
            self.task, act, world.envs, world.memory, key, steps, seats
        )
        return self.learn(state._replace(world=world._replace(envs=envs)), rollout, total)

    def actor(self, state: TrainState, total: ArrayLike) -> tuple[collector.Act, PRNGKeyArray]:
        """How to act during the next rollout, and the key for all that is random in it."""
        clock = Clock(state.rollouts, jnp.asarray(total))
        _, collect_key, _ = jax.random.split(jax.random.wrap_key_data(state.key), 3)
        return partial(self.learner.act, state.learner, clock=clock), collect_key

    def learn(
        self, state: TrainState, rollout: Rollout, total: ArrayLike
    ) -> tuple[TrainState, Means]:
        """The rest of `update`, once its rollout has been collected."""
        clock, world = Clock(state.rollouts, jnp.asarray(total)), state.world
        key, _, learn_key = jax.random.split(jax.random.wrap_key_data(state.key), 3)
        learner, learned = self.learner.update(state.learner, rollout, learn_key, clock)
        tracker, played = self._describe(world.tracker, rollout)

        world = World(world.envs, rollout.last_memory, tracker)
        state = TrainState(learner, world, jax.random.key_data(key), state.rollouts + 1)
        return state, learned | played

    def with_numbers(self, numbers: Mapping[str, ArrayLike]) -> "Trainer":
        """A trainer with other values, which may be traced, for settings of `algo.as_data()`."""
        other, algo = copy.copy(self), self.experiment.algo.model_copy(update=numbers)
        other.learner = make_learner(algo, self.task.spec, self.shards)
        return other

    def policy(self, state: TrainState) -> Policy:
        return self.learner.policy(state.learner)

    def _describe(self, tracker: Tracker, rollout: Rollout) -> tuple[Tracker, Means]:
        """Figures of the episodes that ended, and of the actions that living agents took."""
        ended, actions = rollout.outcome.ended, self.task.spec.actions
        tracker, episodes = track(tracker, measures(rollout.outcome), ended, self.task.metric_names)
        figures = {f"train/{name}": masked_mean(value, ended) for name, value in episodes.items()}
        if not isinstance(actions, Continuous):
            taken = jax.nn.one_hot(rollout.action, actions.choices)
            figures["action_frequencies"] = masked_mean(taken, rollout.percept.alive)
        return tracker, figures
