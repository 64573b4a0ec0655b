"""Laying the seeds and shards of a run over the devices that are there."""

import math
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from jax.experimental.layout import Layout, with_layout_constraint
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Int

from covey.core.errors import InputError
from covey.core.system import cores
from covey.devices import cluster
from covey.devices.compiling import Program, XlaOptions
from covey.devices.executables import ExecutableCache
from covey.maths.averages import Shards
from covey.maths.batching import Tree, as_arrays, take

LARGE = 2**12
SPREAD = PartitionSpec("seed_device", "shard_device")


def use_all_cores() -> None:
    """Make each CPU core a JAX device. Call it before anything else uses JAX.

    A device count that is already set, by `JAX_NUM_CPU_DEVICES` or `XLA_FLAGS`, is left alone.
    """
    flagged = "xla_force_host_platform_device_count" in os.environ.get("XLA_FLAGS", "")
    if not flagged and jax.config.values["jax_num_cpu_devices"] < 0:
        jax.config.update("jax_num_cpu_devices", cores())


def choose_shards(wanted: int | None, seeds: int, sizes: Mapping[str, int]) -> int:
    """`wanted`, if it divides all `sizes`; by default the most that fit the devices left over."""
    if wanted is None:
        common, spare = math.gcd(*sizes.values()), max(jax.device_count() // seeds, 1)
        return max(n for n in range(1, spare + 1) if common % n == 0)
    for setting, size in sizes.items():
        if size % wanted:
            raise InputError(f"shards: {wanted} does not divide {setting} ({size}). Change either.")
    return wanted


@dataclass(frozen=True)
class DeviceMesh:
    """Arrays begin with the axes [seed, shard], each split evenly over its side of the mesh.

    Seeds that do not divide evenly are padded with spare ones, whose results are dropped.
    With a `key`, as an `ExecutableCache` takes it, its programs may be kept for other processes.
    """

    seeds: int
    shards: int
    local_only: bool = False
    key: str | None = None

    @cached_property
    def grid(self) -> Mesh:
        devices, processes = (
            (jax.local_devices(), 1) if self.local_only else (jax.devices(), jax.process_count())
        )
        shapes = [
            (rows, columns)
            for rows in range(1, min(self.seeds, len(devices)) + 1)
            for columns in range(1, len(devices) // rows + 1)
            if self.shards % columns == 0 and rows * columns % processes == 0
        ]
        if not shapes:
            raise InputError(
                f"shards: {self.seeds} × {self.shards} seeds and shards cannot be shared evenly by "
                f"{processes} processes. Change either, or the number of processes."
            )
        # The least work for each device; then the fewest shards apart, as they must communicate.
        rows, columns = min(shapes, key=lambda s: (math.ceil(self.seeds / s[0]) / s[1], s[1]))
        used = np.reshape(devices, (processes, -1))[:, : rows * columns // processes]
        return Mesh(used.reshape(rows, columns), tuple(SPREAD))

    @property
    def local(self) -> tuple[int, int]:
        """How many seeds and shards each device holds."""
        rows, columns = self.grid.devices.shape
        return math.ceil(self.seeds / rows), self.shards // columns

    @property
    def shape(self) -> tuple[int, int]:
        return self.local[0] * len(self.grid.devices), self.shards

    @property
    def sharding(self) -> NamedSharding:
        return NamedSharding(self.grid, SPREAD)

    @property
    def sources(self) -> Int[np.ndarray, " seed"]:
        """The seed that each row of the arrays holds. Spare rows repeat the last."""
        return np.minimum(np.arange(self.shape[0]), self.seeds - 1)

    def places(self) -> Int[Array, "seed shard 2"]:
        """Each seed's and shard's own indices."""
        indices = np.indices(self.shape, np.int32).transpose(1, 2, 0)
        return cluster.to_devices(indices, self.sharding)

    def placed_shapes(self, tree: Tree) -> Tree:
        """Stand-ins to trace with, for arrays of these shapes on the devices."""
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=self.sharding), tree
        )

    def shard_axes(self) -> Shards:
        """How a function that is `spread` reaches its seed's other shards, and the other seeds."""
        sizes = dict(self.grid.shape) | {"seed": self.local[0], "shard": self.local[1]}

        def axes(name: str) -> tuple[str, ...]:
            return tuple(axis for axis in (name, f"{name}_device") if sizes[axis] > 1)

        return Shards(self.shards, axes("shard"), self.seeds, axes("seed"))

    def spread(self, function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
        """Run `function(own, common)` for every seed and shard. Only `own` has their axes."""
        seeds, shards = self.local
        # With several seeds, a shard axis of size 1 stays: XLA would copy the replay to restore it.
        mapped = _over_axis(function, "shard", squeeze=seeds == shards == 1)
        mapped = _over_axis(mapped, "seed", squeeze=seeds == 1)
        specs = (SPREAD, PartitionSpec())
        return jax.shard_map(
            mapped, mesh=self.grid, in_specs=specs, out_specs=SPREAD, check_vma=False
        )

    @property
    def executables(self) -> ExecutableCache | None:
        if not (self.key and ExecutableCache.folder) or jax.process_count() > 1:
            return None
        return ExecutableCache(f"{self} {self.grid.shape}", tuple(self.grid.devices.flat))

    def program(
        self, function: Callable, *arguments: Any, runs: XlaOptions, donate: bool = False
    ) -> Program:
        """`jit(function)`, for these arguments or their shapes."""
        jitted = self.jit(function, donate=donate)
        return Program(jitted, *arguments, runs=runs, executables=self.executables)

    def jit(self, function: Callable[[Any, Any], Any], *, donate: bool = False) -> Any:
        """`function((first, *rest), common)`, spread, as a program of `(first, common, *rest)`.

        `donate` lets it use up `first`.
        """
        spread = self.spread(function)

        def program(first: Any, common: Any, *rest: Any) -> Any:
            return spread((first, *rest), common)

        program.__name__ = f"covey_{function.__name__.strip('_<>')}"  # In profiles and the cache.
        # Left to itself, JAX would return empty arrays laid out otherwise than it takes them.
        return jax.jit(program, donate_argnums=0 if donate else (), out_shardings=self.sharding)

    def stack(self, trees: Sequence[Tree]) -> Tree:
        """Put one tree for each seed on the devices."""
        return self.place(jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *trees))

    def place(self, tree: Tree, like: Tree | None = None) -> Tree:
        """Put host arrays [seed, shard or 1, ...] on the devices. `like` shows which are keys."""

        def put(leaf: np.ndarray, model: Any) -> jax.Array:
            padded = leaf if len(leaf) == self.shape[0] else leaf[self.sources]
            padded = np.broadcast_to(padded, self.shape + leaf.shape[2:])
            array = cluster.to_devices(padded, self.sharding)
            return jax.random.wrap_key_data(array) if _is_key(model) else array

        return jax.tree.map(put, tree, tree if like is None else like)

    def fetch(self, tree: Tree) -> Tree:
        """The inverse of `place`. The copies are the host's own, so they survive donation."""
        return jax.tree.map(lambda leaf: cluster.to_host(leaf)[: self.seeds], without_keys(tree))

    def host_shapes(self, tree: Tree) -> Tree:
        """The shapes that `fetch` would give."""
        return jax.tree.map(
            lambda leaf: jax.ShapeDtypeStruct((self.seeds, *leaf.shape[1:]), leaf.dtype),
            jax.eval_shape(without_keys, tree),
        )


def one_shard(tree: Tree) -> Tree:
    """Each seed's part of arrays [seed, shard, ...] that are alike in all of a seed's shards."""
    return take(tree, (slice(None), 0))


def without_keys(tree: Tree) -> Tree:
    """Random keys as the plain integers that they hold."""
    return jax.tree.map(lambda leaf: jax.random.key_data(leaf) if _is_key(leaf) else leaf, tree)


def _is_key(array: Any) -> bool:
    return jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)


def _over_axis(function: Callable[[Any, Any], Any], name: str, *, squeeze: bool) -> Callable:
    if squeeze:  # The same as a vmap over an axis of size 1, but quicker to trace and to run.
        drop = partial(jax.tree.map, lambda x: _reshape(x, x.shape[1:]))
        restore = partial(jax.tree.map, lambda x: _reshape(x, (1, *x.shape)))
        return lambda own, common: restore(as_arrays(function(drop(own), common)))
    return jax.vmap(function, in_axes=(0, None), axis_name=name)


def _reshape(array: Array, shape: tuple[int, ...]) -> Array:
    """Left to itself, XLA would reorder axes of size 1, and copy a whole replay to undo that."""
    if array.size < LARGE or 1 not in min(shape, array.shape, key=len) or _is_key(array):
        return array.reshape(shape)
    for step in ((array.size,), shape):
        array = with_layout_constraint(array.reshape(step), Layout(tuple(range(len(step)))))
    return array
