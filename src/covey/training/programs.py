"""The compiled programs that initialise a run, and train it for a while."""

from dataclasses import replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.rollout import Rollout
from covey.devices.compiling import OFTEN, SELDOM
from covey.devices.executables import ExecutableCache
from covey.devices.mesh import DeviceMesh
from covey.maths.arrays import Flat
from covey.maths.averages import Metrics
from covey.maths.batching import take
from covey.maths.target import on_cpu
from covey.policies.policy import AbstractPolicy
from covey.rollouts.keys import TRAINING, EpisodeKey, ints, key_at
from covey.rollouts.protocol import Act, RolloutPlan
from covey.training.cache_key import cache_key
from covey.training.memory_estimate import check_fits, footprint
from covey.training.progress import means_of
from covey.training.trainer import Trainer, TrainState

LONGEST_CHUNK = 256
"""The most rollouts in one compiled call."""


class Programs:
    """Traced when made, so that shapes are known and mistakes found before anything compiles."""

    def __init__(self, trainer: Trainer, mesh: DeviceMesh) -> None:
        if ExecutableCache.folder:
            mesh = replace(mesh, key=cache_key(trainer.experiment, trainer.task))
        self.trainer, self.mesh, algo = trainer, mesh, trainer.experiment.algo
        self._seed, self._numbers = np.int32(trainer.experiment.seed), algo.as_data()
        if trainer.plan.is_joint:  # Each group has numbers of its own.
            self._numbers = {}
        self._init = mesh.program(self._init_shard, mesh.places(), self._seed, runs=SELDOM)
        self.shapes: TrainState = mesh.placed_shapes(self._init.out_info)
        self.memory = footprint(trainer, self.shapes, mesh)
        check_fits(self.memory, mesh)  # Tracing the rest can take long for a run that is too large.
        self._policy = mesh.program(self._policy_shard, self.shapes.learner, (), runs=SELDOM)
        self.policy_shapes = mesh.placed_shapes(self._policy.out_info)

        size = RolloutPlan(algo.num_envs, algo.rollout_steps)
        ahead = trainer.collector.prepare_ahead(mesh, self._actor, self.shapes, size)
        self.longest_chunk = LONGEST_CHUNK if ahead is None else 1
        # On a GPU, each pass of a loop of unknown length waits for the host.
        self._loops = ahead is None and on_cpu()
        try:
            self._trace_chunk(ahead)
        except (TypeError, ValueError) as error:
            if not (self._numbers and _needs_plain_numbers(error)):
                raise
            self._numbers = {}
            self._trace_chunk(ahead)
        self.all = [self.chunk, self._init, self._policy, *trainer.collector.programs]

    def init(self) -> TrainState:
        return self._init(self.mesh.places(), self._seed)

    def train(self, state: TrainState, rollouts: int, total: int) -> tuple[TrainState, Metrics]:
        """Run `rollouts` rollouts of `total`, using `state` up. Metrics are [seed, rollout]."""

        def start() -> EpisodeKey:
            return EpisodeKey(self._seed, TRAINING, self.mesh.fetch(state.rollouts).item(0))

        ahead = self.trainer.collector.play_ahead(state, total, start)
        plan, parts = (ints(rollouts, total), self._numbers), []
        for _ in range(1 if self._loops else rollouts):  # The calls queue up, with no wait.
            state, metrics = self.chunk(state, plan, ahead)
            parts.append(metrics.vector)
        rows = np.concatenate(self.mesh.fetch(parts), 2)[:, :, :rollouts].sum(1, dtype=np.float64)
        return state, means_of(Flat(rows, metrics.shapes).parts())

    def policy(self, state: TrainState) -> AbstractPolicy:
        """Of every seed and shard."""
        return self._policy(state.learner, ())

    def with_seeds(self, state: TrainState, seeds: Int[np.ndarray, " seed"]) -> TrainState:
        """The state with each seed's part taken from that of `seeds[seed]`, using it up."""
        gather = jax.jit(take, donate_argnums=0, out_shardings=self.mesh.sharding)
        return gather(state, seeds[self.mesh.sources])

    def _trace_chunk(self, ahead: Rollout | None) -> None:
        arguments = self.shapes, (ints(0, 0), self._numbers), ahead
        self.chunk = self.mesh.program(self._train_shard, *arguments, runs=OFTEN, donate=True)

    def _actor(self, state: TrainState, total: Array) -> tuple[Act, PRNGKeyArray, Any]:
        return *self.trainer.actor(state, total), state.collector.carry

    def _init_shard(self, own: tuple[Int[Array, "2"]], seed: Int[Array, ""]) -> TrainState:
        ((index, shard),) = own
        return self.trainer.fresh_state(key_at(seed, index, TRAINING), shard)

    def _policy_shard(self, own: tuple[Any], _: tuple[()]) -> AbstractPolicy:
        return self.trainer.learner.policy(*own)

    def _train_shard(
        self, own: tuple[TrainState, Rollout | None], plan: tuple[Int[Array, "2"], dict[str, Array]]
    ) -> tuple[TrainState, Flat]:
        """Each rollout's metrics are one row, so that they cost one write and one transfer."""
        (state, ahead), ((count, total), numbers) = own, plan
        trainer = self.trainer.with_numbers(numbers)
        if not self._loops:
            state, means = (
                trainer.update(state, total)
                if ahead is None
                else trainer.learn(state, ahead, total)
            )
            return state, Flat.of(ravel_pytree(means)[0][None], means)
        update = jax.jit(trainer.update)  # Traced once for both uses.
        means = jax.eval_shape(update, state, total)[1]
        columns = sum(leaf.size for leaf in jax.tree.leaves(means))

        def step(index: Array, carry: tuple[TrainState, Array]) -> tuple[TrainState, Array]:
            state, means = update(carry[0], total)
            return state, carry[1].at[index].set(ravel_pytree(means)[0])

        blank = jnp.zeros((LONGEST_CHUNK, columns))
        state, rows = jax.lax.fori_loop(0, count, step, (state, blank))
        return state, Flat.of(rows, means)


def _needs_plain_numbers(error: Exception) -> bool:
    """Say whether code failed because it was given a tracer where it needs a Python number.

    JAX has errors of its own for `if`, `float` and NumPy. A static argument, a hash or a format
    gives a plain TypeError or ValueError, which names the tracer.
    """
    return isinstance(error, jax.errors.JAXTypeError) or "Tracer" in str(error)
