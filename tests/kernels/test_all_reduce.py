"""The kernel that sums over CPU devices gives what `jax.lax.psum` gives."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import Mesh, PartitionSpec

from covey import kernels
from covey.kernels.all_reduce import all_reduce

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


def test_integers_stay_exact():
    array = np.full((1, 4, 2), 2**25 + 1, np.int32)
    np.testing.assert_array_equal(on_devices(total, (1, 4))(array), 4 * array)
