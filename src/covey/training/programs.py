"""The three compiled programs of a run: initialise, train for a while, evaluate."""

import functools
import math
from concurrent.futures import Future
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from covey.core.averages import Mean, Means
from covey.envs.task import Task
from covey.networks.policy import Policy
from covey.training import cluster
from covey.training.compiling import ALWAYS, ONCE, SOMETIMES, compile_soon
from covey.training.devices import Layout
from covey.training.evaluation import play_episodes
from covey.training.experiment import Experiment
from covey.training.trainer import Trainer, TrainState

LONGEST_CHUNK = 256
"""The most rollouts in one compiled call."""

_TRAINING, _CHECKING, _SCORING = range(3)  # Each seed's separate streams of randomness.

Scores = dict[str, Float[np.ndarray, "seed episode ..."]]


class _Figures(eqx.Module):
    """Each rollout's figures, packed into one row so that they cost one write and one transfer."""

    rows: Float[Array, "*batch rollout column"]
    shapes: tuple[tuple[str, tuple[int, ...], tuple[int, ...]], ...] = eqx.field(static=True)

    @staticmethod
    def of(rows: Float[Array, "rollout column"], like: Means) -> "_Figures":
        shapes = ((name, x.total.shape, x.weight.shape) for name, x in sorted(like.items()))
        return _Figures(rows, tuple(shapes))

    @staticmethod
    def pack(means: Means) -> Float[Array, " column"]:
        return jnp.concatenate([leaf.ravel() for leaf in jax.tree.leaves(means)])

    def unpack(self, rows: Any) -> Means:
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
        # Left to itself, JAX would return empty arrays laid out otherwise than it takes them.
        init = jax.jit(layout.spread(self._init_shard), out_shardings=layout.sharding)
        self._init = init.trace(_places(layout), self._seed)
        self.shapes: TrainState = jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=layout.sharding),
            self._init.out_info,
        )
        self._trace()

    def _trace(self) -> None:
        layout = self.layout
        chunk = jax.jit(
            layout.spread(self._train_shard), donate_argnums=0, out_shardings=layout.sharding
        )
        self._chunk = chunk.trace(self.shapes, (_ints(0, 0), self._numbers))

    def compile(self) -> list[Future]:
        """Begin compiling in the background. Each program is waited for when first called."""
        self._compiled_chunk = compile_soon(self._chunk, ALWAYS)
        self._compiled_init = compile_soon(self._init, ONCE)
        return [self._compiled_chunk, self._compiled_init]

    def init(self) -> TrainState:
        return self._compiled_init.result()(_places(self.layout), self._seed)

    def train(self, state: TrainState, rollouts: int, total: int) -> tuple[TrainState, Means]:
        """Run `rollouts` rollouts of `total`, using `state` up.

        The figures are on the host, added over shards, with leading axes [seed, rollout].
        """
        state, figures = self._compiled_chunk.result()(
            state, (_ints(rollouts, total), self._numbers)
        )
        rows = self.layout.fetch(figures.rows)[:, :, :rollouts]
        return state, figures.unpack(rows.sum(1, dtype=np.float64))

    def close(self) -> None:
        """Stop any worker processes."""

    def _init_shard(self, place: Int[Array, "2"], seed: Int[Array, ""]) -> TrainState:
        return self.trainer.fresh_state(_key(seed, place[0], _TRAINING), place[1])

    def _train_shard(
        self, state: TrainState, plan: tuple[Int[Array, "2"], dict[str, Array]]
    ) -> tuple[TrainState, _Figures]:
        (count, total), numbers = plan
        update = jax.jit(self.trainer.with_numbers(numbers).update)  # Traced once for both uses.
        means = jax.eval_shape(update, state, total)[1]
        columns = sum(leaf.size for leaf in jax.tree.leaves(means))

        def step(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, means = update(carry[0], total)
            return state, carry[1].at[index].set(_Figures.pack(means))

        state, rows = jax.lax.fori_loop(
            0, count, step, (state, jnp.zeros((LONGEST_CHUNK, columns)))
        )
        return state, _Figures.of(rows, means)


class Evaluator:
    """Plays `eval.episodes` episodes at a time with each seed's policy, spread over the devices."""

    def __init__(self, experiment: Experiment, task: Task, layout: Layout, like: Policy) -> None:
        self.experiment, self.task, self.layout = experiment, task.for_evaluation(), layout
        self._per_shard = math.ceil(experiment.eval.episodes / layout.shards)
        self._program = jax.jit(layout.spread(self._play_shard)).trace(
            (like, _places(layout)), _ints(0, 0, 0)
        )

    def compile(self) -> Future:
        self._compiled = compile_soon(self._program, SOMETIMES)
        return self._compiled

    def check(self, policy: Policy, rollouts: int) -> Scores:
        """The periodic evaluation after this many rollouts."""
        return self._play(policy, _CHECKING, rollouts)

    def score(self, policy: Policy, episodes: int | None = None) -> Scores:
        """The final evaluation, on episodes that played no part in choosing the best policy."""
        batch = self.experiment.eval.episodes
        episodes = episodes or 10 * batch
        rounds = [self._play(policy, _SCORING, i) for i in range(math.ceil(episodes / batch))]
        return jax.tree.map(lambda *parts: np.concatenate(parts, axis=1)[:, :episodes], *rounds)

    def close(self) -> None:
        """Stop any worker processes."""

    def _play(self, policy: Policy, stream: int, number: int) -> Scores:
        draw = _ints(self.experiment.seed, stream, number)
        scores = self.layout.fetch(self._compiled.result()((policy, _places(self.layout)), draw))
        return {
            name: value.reshape(len(value), -1, *value.shape[3:])[
                :, : self.experiment.eval.episodes
            ]
            for name, value in scores.items()
        }

    def _play_shard(self, own: tuple[Policy, Array], draw: Int[Array, "3"]) -> dict[str, Array]:
        policy, (index, shard) = own
        seed, stream, number = draw
        episodes = shard * self._per_shard + jnp.arange(self._per_shard)
        keys = jax.vmap(jax.random.fold_in, (None, 0))(_key(seed, index, stream, number), episodes)
        greedy = self.experiment.eval.greedy
        return play_episodes(self.task, policy, keys, greedy=greedy)


def _ints(*values: int) -> Int[np.ndarray, " value"]:
    """Passed as data, so that one compiled program serves every seed and length of run."""
    return np.array(values, np.int32)


def _key(seed: Array, *path: Any) -> PRNGKeyArray:
    """The key at `path` under the root `seed`. It does not depend on how many seeds there are."""
    return functools.reduce(jax.random.fold_in, path, jax.random.key(seed))


def _places(layout: Layout) -> Int[Array, "seed shard 2"]:
    """Each seed's and shard's own indices."""
    return cluster.to_devices(
        np.indices(layout.shape, np.int32).transpose(1, 2, 0), layout.sharding
    )
