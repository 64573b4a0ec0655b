"""The kernel that sums over CPU devices gives what `jax.lax.psum` gives."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from covey import kernels
from covey.devices.mesh import DeviceMesh
from covey.kernels.all_reduce import all_gather, all_reduce

pytestmark = pytest.mark.skipif(not kernels.is_fused(), reason="The kernels are not built.")


def total(tree):
    return all_reduce(tree, "column", "row")


def on_devices(function, shape):
    mesh = Mesh(np.reshape(jax.devices(), shape), ("row", "column"))
    spec = PartitionSpec("row", "column")
    return jax.jit(
        jax.shard_map(function, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)
    )


def whole_numbers(*shape):
    return np.random.default_rng(shape).integers(-99, 99, shape).astype(np.float32)


def summed(array):
    return np.broadcast_to(array.sum(1, keepdims=True), array.shape)


@pytest.mark.parametrize("shape", [(1, 4), (2, 2)])
def test_each_row_of_devices_gets_its_own_sums(shape):
    arrays = [whole_numbers(*shape, size) for size in (1, 7, 10_001)]
    program = on_devices(total, shape)
    assert "covey_all_reduce" in program.lower(arrays).as_text()
    for result, array in zip(program(arrays), arrays, strict=True):
        np.testing.assert_array_equal(result, summed(array))


def test_calls_of_one_function_are_not_mixed_up_when_a_device_is_late():
    shared = jax.jit(total)

    def wait_if(late, array):
        time.sleep(0.01 * bool(late))
        return array

    def late_on(column, array):
        return jax.pure_callback(wait_if, array, jax.lax.axis_index("column") == column, array)

    def function(array):
        def step(carry, factor):
            return carry, (shared(late_on(0, factor * array)), shared(late_on(1, -factor * array)))

        _, (first, second) = jax.lax.scan(step, None, jnp.arange(1.0, 5))
        return first.sum(0), second.sum(0)

    array = whole_numbers(2, 2, 300)
    first, second = on_devices(function, (2, 2))(array)
    np.testing.assert_array_equal(first, 10 * summed(array))
    np.testing.assert_array_equal(second, -10 * summed(array))


def test_it_has_the_gradient_of_psum_under_vmap():
    def gradient(sum_over_devices):
        by_item = jax.vmap(jax.grad(lambda x: (x * sum_over_devices(x**2)).sum()), 2, 2)
        return on_devices(by_item, (2, 2))(whole_numbers(2, 2, 3, 5))

    np.testing.assert_array_equal(gradient(total), gradient(lambda x: jax.lax.psum(x, "column")))


@pytest.mark.parametrize("value", [np.int32(2**25 + 1), np.uint32(2**31 + 3), np.uint8(7), True])
def test_other_dtypes_give_what_jax_gives(value):
    array = np.full((1, 4, 2), value)
    array[0, 1, 0] = 0

    def ours(x):
        return total(x), all_gather(x[0, 0], "column", "row")[None, None]

    def jaxs(x):
        return jax.lax.psum(x, "column"), jax.lax.all_gather(x[0, 0], "column")[None, None]

    for actual, expected in zip(*(on_devices(f, (1, 4))(array) for f in (ours, jaxs)), strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_no_exchange_between_shards_or_seeds_uses_a_collective_that_blocks():
    mesh = DeviceMesh(seeds=2, shards=2)
    shards = mesh.shard_axes()

    def exchange(inputs, _):
        (x,) = inputs
        gradient = jax.grad(lambda x: shards.sum((x**2, x > 0))[0].sum())(x)
        return gradient, shards.sum(x > 0), shards.max(x), shards.gather_seeds(x)

    array = whole_numbers(2, 2, 3)
    program = mesh.jit(exchange)
    assert "stablehlo.all_" not in program.lower(array, ()).as_text()
    gradient, count, most, by_seed = program(array, ())
    np.testing.assert_array_equal(gradient, 4 * array)
    np.testing.assert_array_equal(count, summed(array > 0))
    np.testing.assert_array_equal(most[:, 1], array.max(1))
    np.testing.assert_array_equal(by_seed[1, 0], array[:, 0])
