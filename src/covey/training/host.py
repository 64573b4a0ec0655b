"""Training on PettingZoo and Gymnasium environments, which the host has to step.

Acting is one compiled call for each step, and learning is the update that JAX environments get.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from covey.core.averages import Means
from covey.core.batching import select
from covey.core.errors import InputError
from covey.core.rollout import Outcome, Percept, Rollout
from covey.envs.host.env import HostTask
from covey.envs.host.pool import Pool, Records, outcome_of, percept_of
from covey.envs.host.records import record_type
from covey.networks.policy import Action, draw_noise
from covey.training.compiling import ALWAYS, ONCE, compile_soon
from covey.training.devices import Layout
from covey.training.host_checks import check_pictures, check_replay, check_rewards
from covey.training.programs import Figures, TrainingPrograms
from covey.training.streams import TRAINING, env_seeds, ints
from covey.training.trainer import Trainer, TrainState


def make_programs(trainer: Trainer, layout: Layout) -> TrainingPrograms:
    kind = HostPrograms if isinstance(trainer.task, HostTask) else TrainingPrograms
    return kind(trainer, layout)


class _Acted(NamedTuple):
    """The devices' side of a rollout under way: each step's (memory, action, extras) so far."""

    memory: Any
    history: Any


class HostPrograms(TrainingPrograms):
    """The state is used up only once a rollout is complete, so a fault leaves it fit to save.

    It holds nothing of the environments. They begin new episodes whenever training starts.
    """

    longest_chunk = 1
    _now: Records
    _acted: _Acted

    def _trace(self) -> None:
        assert isinstance(self.trainer.task, HostTask)
        if jax.process_count() > 1:
            raise InputError("env.id: only JAX environments can train across several processes.")
        self.task, algo, layout = self.trainer.task, self.trainer.experiment.algo, self.layout
        self._pool: Pool | None = None
        check_replay(self.trainer.experiment, self.task)
        self._structure = jax.tree.structure(self.shapes)
        blank = np.zeros(algo.num_envs * layout.seeds, record_type(self.task.spec))
        history = np.broadcast_to(blank, (algo.rollout_steps, len(blank)))
        percept = layout.placed_shapes(self._percept(blank))

        begin = layout.jit(layout.spread(self._begin_shard))
        self._begin = begin.trace((self.shapes, percept), None)
        acted, leaves = layout.placed_shapes(self._begin.out_info), jax.tree.leaves(self.shapes)
        self._act = self._using_up(self._act_shard).trace(acted, ints(0, 0), leaves, percept)
        plan, seen = (ints(0), self._numbers), layout.placed_shapes(self._seen(history, history))
        self._chunk = self._using_up(self._learn_shard).trace(self.shapes, plan, acted, *seen)

    def _using_up(self, function: Callable[[Any, Any], Any]) -> Any:
        """`function((first, *rest), plan)` as a program of `(first, plan, *rest)`.

        Only `first` is donated.
        """
        spread = self.layout.spread(function)
        return self.layout.jit(lambda first, plan, *rest: spread((first, *rest), plan), donate=True)

    def compile(self) -> list[Future]:
        self._compiled_begin = compile_soon(self._begin, ONCE)
        self._compiled_act = compile_soon(self._act, ALWAYS)
        return [self._compiled_begin, self._compiled_act, *super().compile()]

    def train(self, state: TrainState, rollouts: int, total: int) -> tuple[TrainState, Means]:
        assert rollouts == 1
        before, after = self.collect(state, total)
        check_rewards(self.trainer.experiment, self.task, before, after)
        percept, outcome = self._seen(before, after)
        check_pictures(self.task, percept)
        learn = self._compiled_chunk.result()
        state, figures = learn(state, (ints(total), self._numbers), self._acted, percept, outcome)
        return state, figures.fetch(self.layout, 1)

    def collect(self, state: TrainState, total: int) -> tuple[Records, Records]:
        """Play a rollout: the records [time, copy] that were acted on, and those that followed."""
        pool, act = self._pool or self._open(state), self._compiled_act.result()
        leaves, before, after = jax.tree.leaves(state), [], []
        for time in range(self.trainer.experiment.algo.rollout_steps):
            percept = self._percept(self._now)
            self._acted, action = act(self._acted, ints(time, total), leaves, percept)
            action = np.asarray(action)[: self.layout.seeds]
            before.append(self._now)
            outcome, self._now = pool.step(action.reshape(-1, *action.shape[3:]))
            after.append(outcome)
        return np.stack(before), np.stack(after)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()

    def _open(self, state: TrainState) -> Pool:
        experiment, done = self.trainer.experiment, self.layout.fetch(state.rollouts).item(0)
        seeds = env_seeds(experiment, TRAINING, done, experiment.algo.num_envs)
        self._pool = pool = Pool(self.task, len(seeds))
        self._now = pool.reset(seeds)
        self._acted = self._compiled_begin.result()((state, self._percept(self._now)), None)
        return pool

    def _lay_out(self, records: Records) -> Records:
        """From [*time, copy] to [seed, shard, *time, env]."""
        layout = self.layout
        split = records.reshape(*records.shape[:-1], layout.seeds, layout.shards, -1)
        split = np.moveaxis(split, (-3, -2), (0, 1))
        return split if layout.shape[0] == layout.seeds else split[layout.sources]

    def _percept(self, records: Records) -> Percept:
        return percept_of(self.task.spec, self._lay_out(records))

    def _seen(self, before: Records, after: Records) -> tuple[Percept, Outcome]:
        return self._percept(before), outcome_of(self.task.spec, self._lay_out(after))

    def _decide(self, state: TrainState, memory: Any, percept: Percept, plan: Array) -> tuple:
        time, total = plan
        act, key = self.trainer.actor(state, total)
        noise = draw_noise(jax.random.fold_in(key, time), self.task.spec, len(percept.first))
        return act(memory, percept, noise)

    def _begin_shard(self, own: tuple[TrainState, Percept], _: None) -> _Acted:
        (state, percept), steps = own, self.trainer.experiment.algo.rollout_steps
        step = jax.eval_shape(self._decide, state, state.world.memory, percept, ints(0, 0))
        history = jax.tree.map(lambda x: jnp.zeros((steps, *x.shape), x.dtype), step)
        return _Acted(state.world.memory, history)

    def _act_shard(
        self, own: tuple[_Acted, list[Array], Percept], plan: Int[Array, "2"]
    ) -> tuple[_Acted, Action]:
        (acted, leaves, percept), time = own, plan[0]
        state = jax.tree.unflatten(self._structure, leaves)
        before = select(time == 0, state.world.memory, acted.memory)
        memory, action, extras = self._decide(state, before, percept, plan)
        step = (before, action, extras)
        history = jax.tree.map(lambda past, now: past.at[time].set(now), acted.history, step)
        return _Acted(memory, history), action

    def _learn_shard(
        self,
        own: tuple[TrainState, _Acted, Percept, Outcome],
        plan: tuple[Int[Array, "1"], dict[str, Array]],
    ) -> tuple[TrainState, Figures]:
        (state, acted, percept, outcome), ((total,), numbers) = own, plan
        # A resume abandons the episodes under way, whose totals must not run on into new ones.
        tracker = state.world.tracker
        tracker = tracker._replace(totals=jnp.where(percept.first[0, :, None], 0, tracker.totals))
        state = state._replace(world=state.world._replace(tracker=tracker))
        rollout = Rollout._make((percept, *acted.history, outcome, acted.memory))
        state, means = self.trainer.with_numbers(numbers).learn(state, rollout, total)
        return state, Figures.of(Figures.pack(means)[None], means)
