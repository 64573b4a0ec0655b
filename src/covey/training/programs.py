"""The three compiled programs of a run: initialise, train for a while, evaluate."""

import math
from concurrent.futures import Future
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from covey.core.averages import Mean, Means
from covey.envs.task import Task
from covey.networks.policy import Policy
from covey.training.compiling import ALWAYS, ONCE, SOMETIMES, compile_soon
from covey.training.devices import Layout
from covey.training.evaluation import play_episodes
from covey.training.experiment import Experiment
from covey.training.streams import CHECKING, SCORING, TRAINING, ints, key_at
from covey.training.trainer import Trainer, TrainState

LONGEST_CHUNK = 256
"""The most rollouts in one compiled call."""

Scores = dict[str, Float[np.ndarray, "seed episode ..."]]


class Figures(eqx.Module):
    """Each rollout's figures, packed into one row so that they cost one write and one transfer."""

    rows: Float[Array, "*batch rollout column"]
    shapes: tuple[tuple[str, tuple[int, ...], tuple[int, ...]], ...] = eqx.field(static=True)

    @staticmethod
    def of(rows: Float[Array, "rollout column"], like: Means) -> "Figures":
        shapes = ((name, x.total.shape, x.weight.shape) for name, x in sorted(like.items()))
        return Figures(rows, tuple(shapes))

    @staticmethod
    def pack(means: Means) -> Float[Array, " column"]:
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(means)])

    def fetch(self, layout: Layout, rollouts: int) -> Means:
        """Those of the first `rollouts`, added over shards, with leading axes [seed, rollout]."""
        rows: Any = layout.fetch(self.rows)[:, :, :rollouts].sum(1, dtype=np.float64)
        ends = np.cumsum([math.prod(shape) for _, *shapes in self.shapes for shape in shapes])
        parts: Any = iter(np.split(rows, ends, axis=-1))
        return {
            name: Mean(*(next(parts).reshape(rows.shape[:-1] + shape) for shape in shapes))
            for name, *shapes in self.shapes
        }


class TrainingPrograms:
    """Traced when made, so that shapes are known and mistakes found before anything compiles."""

    longest_chunk = LONGEST_CHUNK

    def __init__(self, trainer: Trainer, layout: Layout) -> None:
        self.trainer, self.layout = trainer, layout
        self._seed = np.int32(trainer.experiment.seed)
        self._numbers = trainer.experiment.algo.as_data()
        self._init = layout.jit(layout.spread(self._init_shard)).trace(layout.places(), self._seed)
        self.shapes: TrainState = layout.placed_shapes(self._init.out_info)
        self._trace()

    def _trace(self) -> None:
        chunk = self.layout.jit(self.layout.spread(self._train_shard), donate=True)
        self._chunk = chunk.trace(self.shapes, (ints(0, 0), self._numbers))

    def compile(self) -> list[Future]:
        """Begin compiling in the background. Each program is waited for when first called."""
        self._compiled_chunk = compile_soon(self._chunk, ALWAYS)
        self._compiled_init = compile_soon(self._init, ONCE)
        return [self._compiled_chunk, self._compiled_init]

    def init(self) -> TrainState:
        return self._compiled_init.result()(self.layout.places(), self._seed)

    def train(self, state: TrainState, rollouts: int, total: int) -> tuple[TrainState, Means]:
        """Run `rollouts` rollouts of `total`, using `state` up. The figures are on the host."""
        chunk = self._compiled_chunk.result()
        state, figures = chunk(state, (ints(rollouts, total), self._numbers))
        return state, figures.fetch(self.layout, rollouts)

    def close(self) -> None:
        """Stop any worker processes."""

    def _init_shard(self, place: Int[Array, "2"], seed: Int[Array, ""]) -> TrainState:
        return self.trainer.fresh_state(key_at(seed, place[0], TRAINING), place[1])

    def _train_shard(
        self, state: TrainState, plan: tuple[Int[Array, "2"], dict[str, Array]]
    ) -> tuple[TrainState, Figures]:
        (count, total), numbers = plan
        update = jax.jit(self.trainer.with_numbers(numbers).update)  # Traced once for both uses.
        means = jax.eval_shape(update, state, total)[1]
        columns = sum(leaf.size for leaf in jax.tree.leaves(means))

        def step(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, means = update(carry[0], total)
            return state, carry[1].at[index].set(Figures.pack(means))

        blank = jnp.zeros((LONGEST_CHUNK, columns))
        state, rows = jax.lax.fori_loop(0, count, step, (state, blank))
        return state, Figures.of(rows, means)


class Evaluator:
    """Plays `eval.episodes` episodes at a time with each seed's policy, spread over the devices."""

    def __init__(self, experiment: Experiment, task: Task, layout: Layout, like: Policy) -> None:
        self.experiment, self.task, self.layout = experiment, task.for_evaluation(), layout
        self._per_shard = math.ceil(experiment.eval.episodes / layout.shards)
        self._program = jax.jit(layout.spread(self._play_shard)).trace(
            (like, layout.places()), ints(0, 0, 0)
        )

    def compile(self) -> Future:
        self._compiled = compile_soon(self._program, SOMETIMES)
        return self._compiled

    def check(self, policy: Policy, rollouts: int) -> Scores:
        """The periodic evaluation after this many rollouts."""
        return self._play(policy, CHECKING, rollouts)

    def score(self, policy: Policy, episodes: int | None = None) -> Scores:
        """The final evaluation, on episodes that played no part in choosing the best policy."""
        batch = self.experiment.eval.episodes
        episodes = episodes or 10 * batch
        rounds = [self._play(policy, SCORING, i) for i in range(math.ceil(episodes / batch))]
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:, :episodes], *rounds)

    def close(self) -> None:
        """Stop any worker processes."""

    def _play(self, policy: Policy, stream: int, number: int) -> Scores:
        draw, wanted = ints(self.experiment.seed, stream, number), self.experiment.eval.episodes
        scores = self.layout.fetch(self._compiled.result()((policy, self.layout.places()), draw))
        return {name: x.reshape(len(x), -1, *x.shape[3:])[:, :wanted] for name, x in scores.items()}

    def _play_shard(self, own: tuple[Policy, Array], draw: Int[Array, "3"]) -> dict[str, Array]:
        policy, (index, shard) = own
        seed, stream, number = draw
        episodes = shard * self._per_shard + jnp.arange(self._per_shard)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(
            key_at(seed, index, stream, number), episodes
        )
        return play_episodes(self.task, policy, keys, greedy=self.experiment.eval.greedy)
