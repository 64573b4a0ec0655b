"""Times the fused kernels against their plain JAX reference, on one core.

    python benchmarks/kernels.py [WORD ...]    # only the cases whose names hold one of the words

GFLOP/s counts matrix products alone; "train" is the forward and the backward pass together.
"""

import functools
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from covey import kernels
from covey.kernels import reference

# Cell, time, rows, input, width.
RECURRENT = [
    ("gru", 27, 48, 64, 64),
    ("gru", 27, 96, 64, 64),
    ("gru", 1, 3, 64, 64),
    ("gru", 1, 12, 64, 64),
    ("gru", 1, 24, 64, 64),
    ("gru", 128, 12, 128, 128),
    ("gru", 128, 24, 128, 128),
    ("gru", 128, 80, 512, 512),
    ("gru", 1, 80, 512, 512),
    ("gru", 16, 32, 1050, 128),
    ("lstm", 27, 96, 64, 64),
    ("mingru", 27, 96, 0, 64),
]
# Rows, input, output, ReLU.
DENSE = [
    (12, 21, 64, True),
    (12, 64, 5, False),
    (1296, 21, 64, True),
    (1296, 64, 5, False),
    (432, 54, 128, True),
    (432, 128, 96, False),
    (432, 128, 32, False),
    (432, 54, 32, False),
    (432, 32, 1, False),
    (3072, 128, 128, True),
    (20_000, 128, 16, False),
    (20_000, 64, 32, True),
    (20_000, 128, 64, True),
]


def best_seconds(
    functions: Sequence[Callable], args: Sequence[Array], flops: float, rounds: int = 7
) -> list[float]:
    """Return the least time of one call of each function, taking turns.

    Calls repeat inside a compiled loop, as in training, so that dispatch is not counted.
    """
    repeats = int(np.clip(5e8 / flops, 1, 200))

    def looped(function: Callable) -> Callable:
        def step(index: Array, carry: tuple) -> tuple:
            # Tying the arguments to the index stops XLA from moving work out of the loop.
            tied, _ = jax.lax.optimization_barrier((carry[0], index))
            return tied, function(*tied)

        def run(*args: Array) -> Array:
            zeros = jax.tree.map(jnp.zeros_like, jax.eval_shape(function, *args))
            return jax.lax.fori_loop(0, repeats, step, (args, zeros))[1]

        return jax.jit(run).lower(*args).compile()

    compiled = [looped(function) for function in functions]
    best = [np.inf] * len(compiled)
    for _ in range(rounds if flops < 1e10 else 2):
        for i, run in enumerate(compiled):
            start = time.perf_counter()
            jax.block_until_ready(run(*args))
            best[i] = min(best[i], (time.perf_counter() - start) / repeats)
    return best


def normal(*shape: int) -> Array:
    return jnp.asarray(0.1 * np.random.default_rng(shape).standard_normal(shape, np.float32))


def peak_gflops() -> float:
    """Return the default device's best rate, on a small fused product or a large one of XLA's.

    XLA may spread its product over every core the process has: pin it to measure one.
    """
    size = 768 if jax.default_backend() == "cpu" else 8192
    rates = []
    for dense, (rows, depth, width) in [
        (kernels.dense, (48, 192, 64)),
        (kernels.dense, (384, 256, 64)),
        (reference.dense, (size, size, size)),
    ]:
        flops = 2 * rows * depth * width
        args = [normal(rows, depth), normal(depth, width), normal(width)]
        rates.append(flops / best_seconds([dense], args, flops, rounds=15)[0] / 1e9)
    return max(rates)


def cases() -> Iterator[tuple[str, str, dict, list[Array], float, bool]]:
    """Yield each case's name, layer, options, arguments, forward FLOPs and whether it trains."""
    for cell, steps, rows, size, width in RECURRENT:
        name = f"{cell} {steps}x{rows} {size}->{width}"
        hidden = normal(rows, width)
        first = normal(steps, rows) > 0.18
        if cell == "mingru":
            yield name, cell, {}, [hidden, normal(steps, rows, 2 * width), first], 0, True
            continue
        state = [hidden] if cell == "gru" else [hidden, hidden]
        wide = 3 * width if cell == "gru" else 4 * width
        weights = [normal(size, wide), normal(width, wide), normal(4 * width)]
        args = [*state, normal(steps, rows, size), first, *weights]
        yield name, cell, {}, args, 2 * steps * rows * (size + width) * wide, steps > 1
    for rows, size, width, relu in DENSE:
        args = [normal(rows, size), normal(size, width), normal(width)]
        name = f"dense {rows} {size}->{width}"
        if relu:
            name += " relu"
        yield name, "dense", {"relu": relu}, args, 2 * rows * size * width, rows > 100


def trained(function: Callable) -> Callable:
    def run(*args: Array) -> tuple:
        outputs, backward = jax.vjp(function, *args)
        return tuple(d for d in backward(outputs) if d.dtype != jax.dtypes.float0)

    return run


def main(words: Sequence[str]) -> None:
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    print(f"{kernels.implementation()}, peak {peak_gflops():.0f} GFLOP/s")
    print(f"{'':34}{'fused µs':>11}{'GFLOP/s':>9}{'reference µs':>14}{'GFLOP/s':>9}{'ratio':>7}")
    for name, layer, options, args, flops, is_trained in cases():
        if words and not any(word in name for word in words):
            continue
        pair: list[Callable] = [
            functools.partial(getattr(m, layer), **options) for m in (kernels, reference)
        ]
        passes = [("forward", pair, flops)]
        if is_trained:
            passes.append(("train", list(map(trained, pair)), 3 * flops))
        for label, functions, work in passes:
            fused, plain = best_seconds(functions, args, work or 2e7)
            print(
                f"{name:26}{label:8}{fused * 1e6:11.1f}{work / fused / 1e9:9.1f}"
                f"{plain * 1e6:14.1f}{work / plain / 1e9:9.1f}{plain / fused:7.2f}",
                flush=True,
            )


if __name__ == "__main__":
    main(sys.argv[1:])
