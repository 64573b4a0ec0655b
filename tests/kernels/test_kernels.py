"""The reference matches worked values, and the fused kernels match the reference."""

import functools
import os
import platform
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from jax.sharding import Mesh, PartitionSpec
from kernel_cases import arguments, assert_close, with_gradients

from covey import kernels
from covey.kernels import library, reference
from covey.kernels.random import lower

DENSE = {
    "dense_relu": {"activation": "relu"},
    "dense_tanh": {"activation": "tanh"},
    "dense_norm": {"normalise": True},
    "dense_norm_relu": {"normalise": True, "activation": "relu"},
    "dense_norm_tanh": {"normalise": True, "activation": "tanh"},
    "dense_norm_gelu": {"normalise": True, "activation": "gelu"},
}
LAYERS = ["dense", *DENSE, "gru", "lstm", "mingru", "lru", "attention", "add_norm"]


@pytest.fixture
def fused():
    """Skip if the kernels cannot run. On a CPU with a compiler, they must have been built."""
    if jax.default_backend() != "cpu" or os.environ.get("COVEY_KERNELS") == "reference":
        pytest.skip("the reference is in use")
    if not shutil.which("c++") and not library.variants():
        pytest.skip("no C++ compiler")
    assert kernels.implementation().startswith("fused-")


needs_fused = pytest.mark.usefixtures("fused")


def layer(module, name):
    if name in DENSE:
        return functools.partial(module.dense, **DENSE[name])
    return getattr(module, name)


def assert_matches_reference(name, args, transform=with_gradients):
    actual, expected = (jax.jit(transform(layer(m, name)))(*args) for m in (kernels, reference))
    assert_close(actual, expected)


def uses_kernel(function, *args):
    return "covey_kernel" in str(jax.make_jaxpr(lambda: function(*args))())


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


@pytest.mark.parametrize("module", [reference, kernels])
class TestWorkedValues:
    def test_dense(self, module):
        args = jnp.array([[1.0, 2.0]]), jnp.array([[1.0, -3.0], [2.0, 1.0]]), jnp.array([0.5, 0.0])
        assert_close(module.dense(*args), np.array([[5.5, -1]]))
        assert_close(module.dense(*args, activation="relu"), np.array([[5.5, 0]]))
        assert_close(module.dense(*args, activation="tanh"), np.array([[0.999967, -0.761594]]))
        assert_close(module.dense(*args, normalise=True), np.array([[1, -1]]))

    def test_mingru(self, module):
        # Updates of 1/2, 3/4 and 1/2 towards 4, 7 and 10; the last step begins an episode.
        gates = jnp.array([[[0, 4]], [[np.log(3), 7]], [[0, 10]]], jnp.float32)
        outputs = module.mingru(jnp.array([[2.0]]), gates, jnp.array([[False], [False], [True]]))
        assert_close(outputs.ravel(), np.array([3, 6, 5]))

    def test_gru(self, module):
        h, inputs, first, w, u, b = args = arguments("gru", width=2)
        for x, restart, output in zip(inputs, first, module.gru(*args), strict=True):
            h = h * ~restart[:, None]
            reset = sigmoid(x @ w[:, :2] + h @ u[:, :2] + b[:2])
            update = sigmoid(x @ w[:, 2:4] + h @ u[:, 2:4] + b[2:4])
            candidate = np.tanh(x @ w[:, 4:] + b[4:6] + reset * (h @ u[:, 4:] + b[6:]))
            h = update * h + (1 - update) * candidate
            assert_close(output, h)

    def test_lstm(self, module):
        h, c, inputs, first, w, u, b = args = arguments("lstm", width=2)
        outputs, last_cell = module.lstm(*args)
        for x, restart, output in zip(inputs, first, outputs, strict=True):
            g = x @ w + (h * ~restart[:, None]) @ u + b
            c = sigmoid(g[:, 2:4]) * c * ~restart[:, None] + sigmoid(g[:, :2]) * np.tanh(g[:, 4:6])
            h = sigmoid(g[:, 6:]) * np.tanh(c)
            assert_close(output, h)
        assert_close(last_cell, c)


@needs_fused
@pytest.mark.parametrize("name", LAYERS)
@settings(max_examples=3, deadline=None, derandomize=True, database=None)
@given(shape=st.tuples(*(st.integers(1, most) for most in (9, 40, 70, 70))))
@example(shape=(1, 12, 64, 64))  # The weights are read in place.
@example(shape=(7, 43, 261, 67))  # Several chunks, and several blocks of depth and of columns.
def test_values_and_gradients_in_every_variant(name, shape):
    args = arguments(name, *shape)
    expected = jax.jit(with_gradients(layer(reference, name)))(*args)
    for variant in library.variants():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("COVEY_KERNELS", f"fused-{variant}")
            assert_close(jax.jit(with_gradients(layer(kernels, name)))(*args), expected)


@needs_fused
@pytest.mark.parametrize(
    ("images", "window", "outputs", "stride"),
    [
        ((70, 6, 5, 4), (2, 2), 16, 1),
        ((3, 50, 48, 3), (3, 3), 70, 2),
        ((2, 1, 4, 7), (1, 2), 5, 1),
    ],
)
def test_a_convolution_and_its_gradients_in_every_variant(images, window, outputs, stride):
    rng = np.random.default_rng(0)
    shapes = images, (*window, images[-1], outputs), (outputs,)
    # With whole numbers and a half, no sum is so near 0 that rounding could flip the ReLU.
    args = [rng.integers(-3, 4, shape).astype(np.float32) for shape in shapes]
    args[2] += 0.5

    def run(module, wanted=None):
        function = functools.partial(module.convolution, stride=stride)
        assert uses_kernel(function, *args) == (module is kernels)
        return jax.jit(with_gradients(function, wanted))(*args)

    assert_close(run(kernels, [1]), run(reference, [1]))
    expected = run(reference)
    for variant in library.variants():
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("COVEY_KERNELS", f"fused-{variant}")
            assert_close(run(kernels), expected)


def test_join_concatenates_any_number_of_arrays_for_each_seed():
    arrays = [np.full((3, size % 4, 2), size, np.float32) for size in range(30)]
    expected = np.concatenate([array.reshape(3, -1) for array in arrays], axis=1)
    np.testing.assert_array_equal(jax.vmap(kernels.join)(arrays), expected)


@needs_fused
@pytest.mark.parametrize("width", [1, 2, 7])
def test_a_dense_layer_with_few_outputs(width):
    assert_matches_reference("dense", arguments("dense", rows=40, size=32, width=width))


@needs_fused
@pytest.mark.parametrize(("name", "wanted"), [("dense_relu", [1]), ("gru", [0, 3]), ("lstm", [4])])
def test_constant_inputs_get_no_gradient(name, wanted):
    args = arguments(name)
    assert_matches_reference(name, args, lambda f: with_gradients(f, wanted))
    equations = jax.make_jaxpr(with_gradients(layer(kernels, name), wanted))(*args).eqns
    backward = [e for e in equations if e.primitive.name == "ffi_call"][-1]
    assert backward.outvars[0].aval.size == 0


@needs_fused
@pytest.mark.parametrize("used", [0, 1])
def test_lstm_with_one_result_unused(used):
    assert_matches_reference(
        "lstm", arguments("lstm"), lambda f: with_gradients(lambda *args: f(*args)[used])
    )


@needs_fused
@pytest.mark.parametrize("name", LAYERS[1:])
def test_nested_vmap_with_shared_arguments(name):
    count = len(arguments(name))
    outer = [None if i % 3 == 1 else 0 for i in range(count)]
    inner = [None if i % 3 == 2 else 0 for i in range(count)]
    draws = [arguments(name, seed=seed) for seed in range(6)]
    args = [
        np.stack(parts).reshape(2, 3, *parts[0].shape)[
            0 if outer[i] is None else slice(None), 0 if inner[i] is None else slice(None)
        ]
        for i, parts in enumerate(zip(*draws, strict=True))
    ]
    assert_matches_reference(
        name, args, lambda f: with_gradients(jax.vmap(jax.vmap(f, inner), outer))
    )


@needs_fused
def test_steps_in_a_scan_equal_the_sequence():
    def stepwise(hidden, inputs, first, *weights):
        def step(h, now):
            h = kernels.gru(h, now[0][None], now[1][None], *weights)[0]
            return h, h

        return jax.lax.scan(step, hidden, (inputs, first))[1]

    args = arguments("gru")
    assert_close(jax.jit(with_gradients(stepwise))(*args), with_gradients(kernels.gru)(*args))


@needs_fused
@pytest.mark.parametrize("name", ["dense_relu", "gru"])
def test_devices_that_run_in_parallel_give_the_same_bits(name):
    devices, spec = jax.devices(), PartitionSpec("device")
    draws = [arguments(name, 20, 50, 40, 40, seed) for seed in range(len(devices))]
    args = [np.stack(parts) for parts in zip(*draws, strict=True)]
    run = jax.vmap(with_gradients(layer(kernels, name)))
    mesh = Mesh(devices, ("device",))
    spread = jax.jit(jax.shard_map(run, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False))
    expected = jax.jit(run)(*args)
    for _ in range(5):
        jax.tree.map(np.testing.assert_array_equal, spread(*args), expected)


@needs_fused
@pytest.mark.parametrize("name", LAYERS)
def test_nan_reaches_the_outputs(name):
    run = jax.jit(layer(kernels, name))
    for i, clean in enumerate(arguments(name)):
        if clean.dtype != bool:
            flag = name == "attention"
            args = [np.full_like(x, flag) if x.dtype == bool else x for x in arguments(name)]
            args[i].flat[0] = np.nan
            assert np.isnan(jax.tree.leaves(run(*args))[0]).any()


@needs_fused
def test_gates_are_accurate_and_saturate():
    x = np.float32([*np.linspace(-20, 20, 4001), 1e-12, -1e-6, 1e30, -1e30])
    zeros, first = np.zeros((len(x), 1), np.float32), np.ones((1, len(x)), bool)
    gates = np.stack([x, np.ones_like(x)], axis=-1)[None]
    exact = sigmoid(x.astype(float).clip(-100, 100))
    np.testing.assert_allclose(kernels.mingru(zeros, gates, first).ravel(), exact, 1e-6, 1e-12)
    # With its update gate shut, a GRU gives the tanh of its input.
    weights = np.float32([[0, 0, 1]]), np.float32([[0, 0, 0]]), np.float32([0, -100, 0, 0])
    outputs = kernels.gru(zeros, x[None, :, None], first, *weights)
    np.testing.assert_allclose(outputs.ravel(), np.tanh(x.astype(float)), 1e-6)


@needs_fused
def test_denormals_are_flushed():
    tiny = np.full((8, 8), 1e-20, np.float32)
    assert not np.asarray(jax.jit(kernels.dense)(tiny, tiny, 0 * tiny[0])).view(np.int32).any()


@needs_fused
@pytest.mark.parametrize("name", LAYERS)
def test_only_fitting_float32_arrays_reach_a_kernel(name):
    function, args = layer(kernels, name), arguments(name)
    assert uses_kernel(function, *args)
    halves = [x if x.dtype == bool else jnp.asarray(x, jnp.bfloat16) for x in args]
    assert not uses_kernel(function, *halves)
    assert not uses_kernel(function, *arguments(name, time=0))
    for i, x in enumerate(args):
        with pytest.raises((TypeError, ValueError)):
            jax.eval_shape(function, *args[:i], x[..., :-1], *args[i + 1 :])


@needs_fused
def test_covey_kernels_selects_the_implementation(monkeypatch):
    monkeypatch.setenv("COVEY_KERNELS", "reference")
    assert kernels.implementation() == "reference"
    assert not uses_kernel(kernels.gru, *arguments("gru"))
    monkeypatch.setenv("COVEY_KERNELS", "refrence")
    with pytest.raises(ValueError, match=r"COVEY_KERNELS is 'refrence'.*reference"):
        kernels.implementation()


@pytest.mark.parametrize(("backend", "expected_warnings"), [("cpu", 1), ("gpu", 0)])
def test_a_missing_library_warns_on_a_cpu_and_falls_back_to_plain_jax(
    monkeypatch, backend, expected_warnings
):
    def missing():
        raise OSError("they were not built")

    monkeypatch.delenv("COVEY_KERNELS", raising=False)
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    monkeypatch.setattr(library, "_open", missing)
    load_again = functools.cache(library._all_variants.__wrapped__)
    monkeypatch.setattr(library, "_all_variants", load_again)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert kernels.implementation() == {"cpu": "reference", "gpu": "gpu"}[backend]
        assert not any(uses_kernel(layer(kernels, name), *arguments(name)) for name in LAYERS)
    assert ["compiler" in str(warning.message) for warning in caught] == [True] * expected_warnings


def test_importing_the_kernels_does_not_fix_the_device_count():
    script = "import jax, covey.kernels; jax.config.update('jax_num_cpu_devices', 3)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_kernels_can_be_loaded_before_jax_has_started():
    script = "import jax, covey.kernels as k; k.library.variants(); jax.numpy.ones(1)"
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.slow
@needs_fused
@pytest.mark.skipif(platform.machine() != "x86_64", reason="only x86 has several variants")
def test_emulated_variants_match_the_reference(tmp_path):
    """Build all vector widths from baseline instructions, and rerun the comparisons on them."""
    package = shutil.copytree(
        Path(kernels.__file__).parents[1], tmp_path / "covey", ignore=shutil.ignore_patterns("*.so")
    )
    flags = ["-std=c++17", "-O1", "-w", "-shared", "-fPIC", "-DCOVEY_EMULATE"]
    build = ["c++", *flags, f"-I{jax.ffi.include_dir()}", "native.cc", "-o", "_native.so"]
    subprocess.run(build, cwd=package / "kernels", check=True)
    environment = {**os.environ, "PYTHONPATH": str(tmp_path), "COVEY_KERNELS": "fused-avx512"}
    rerun = [
        sys.executable,
        "-m",
        "pytest",
        __file__,
        "-k",
        "every_variant or nan or accurate or rounded",
    ]
    subprocess.run(rerun, env=environment, check=True)


@needs_fused
@pytest.mark.parametrize("shape", [(), (1,), (37,), (5, 0), (3, 64)])
def test_the_random_kernel_gives_the_same_bits_as_jax(shape):
    def draw(key):
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.split(key)[1], jnp.arange(3))
        return jax.vmap(lambda key: jax.random.bits(key, shape))(keys), jax.random.key_data(keys)

    key = jax.random.key(2**31 + 5)
    lowered = lower(jax.jit(draw).trace(key))
    assert "covey_kernel" in lowered.as_text()
    jax.tree.map(np.testing.assert_array_equal, lowered.compile()(key), draw(key))


@pytest.mark.parametrize("wanted", [(0,), (1,), (2,), (0, 2)])
def test_a_dense_layer_gives_just_the_gradients_that_are_asked_for(wanted):
    def gradients(module):
        def total(*args):
            return jnp.sin(module.dense(*args, activation="relu")).sum()

        return jax.jit(jax.grad(total, wanted))(*arguments("dense"))

    assert_close(gradients(kernels), gradients(reference))


def in_bfloat16(function):
    def run(*args):
        with library.bfloat16_products(True):
            return function(*args)

    return run


@needs_fused
@pytest.mark.parametrize(("size", "width"), [(64, 64), (65, 131), (601, 70)])
def test_a_bfloat16_product_is_the_float32_product_of_rounded_factors(size, width):
    """Small integers are exact in bfloat16, so the values and the gradients must be too."""
    rng = np.random.default_rng(0)
    shapes = [(197, size), (size, width), (width,), (197, width)]
    *args, d_outputs = (np.float32(rng.integers(-9, 10, shape)) for shape in shapes)

    def with_vjp(function):
        outputs, backward = jax.vjp(function, *args)
        return outputs, backward(d_outputs)

    expected = with_vjp(reference.dense)
    jax.tree.map(np.testing.assert_array_equal, with_vjp(in_bfloat16(kernels.dense)), expected)
    args[0] = args[0] * np.float32(1.001)  # Rounding takes this factor away again.
    outputs = in_bfloat16(kernels.dense)(*args)
    assert np.array_equal(outputs, expected[0]) == library.has_bfloat16()


@needs_fused
@pytest.mark.parametrize("name", ["gru", "lstm", "dense_norm_tanh"])
def test_layers_with_rounded_factors_stay_near_the_reference(name):
    args = arguments(name, time=5, rows=30, size=67, width=66)
    actual = jax.jit(with_gradients(in_bfloat16(layer(kernels, name))))(*args)
    expected = jax.jit(with_gradients(layer(reference, name)))(*args)
    for x, y in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(x, y, rtol=0, atol=0.03 * np.abs(y).max())
