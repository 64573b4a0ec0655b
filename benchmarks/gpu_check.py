"""Check covey on a GPU, and time it there. It prints the GPU tables of docs/performance.md.

    python benchmarks/gpu_check.py [--jaxmarl DIR] [--rejax] [--peer-python PYTHON]

It fails if training gives other results than on the CPU, or if a preset does not learn. With no
GPU, the CPU stands in: it runs the GPU's code paths in the first check, and the CPU's after it.
"""

import argparse
import os
import shutil
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from itertools import chain
from multiprocessing import get_context

import jax
import numpy as np
import score
import speed
from processes import HERE, table
from turns import Contestant, race

import covey
from covey.core.system import cores
from covey.devices.options import OFTEN
from covey.maths.platform import compiling_for

CHECKED = ["qmix-spread", "ippo-spread", "transfqmix-spread"]
SMALL_Q = {"warmup_steps": 0, "batch_size": 8, "replay": {"capacity": 2000}, "adam_eps": 1e-4}
SMALL_PPO = {"rollout_steps": 16, "epochs": 2}
ROLLOUTS = 4
TOLERANCE = 1e-2
LEARNED_RETURN = -36
SMALL = [*CHECKED, "ppo-mlp", "ppo-mlp-seeds"]
LARGE = ["qmix-smax", "qmix-spread seeds=64", "vdn-large"]
"""These are timed last, as a small card may not have the memory for them."""


def trained(trainer: covey.Trainer, device: jax.Device, platform: str) -> list[np.ndarray]:
    """Return the losses of a few rollouts, and how far they moved each array of weights."""
    options = OFTEN.supported(on_cpu=device.platform == "cpu")
    with (
        jax.default_device(device),
        compiling_for(platform),
        jax.default_matmul_precision("highest"),
    ):
        update = jax.jit(trainer.update, compiler_options=options)
        policy = jax.jit(trainer.policy)
        state = jax.jit(trainer.fresh_state)(jax.random.key(0), 0)
        before = jax.device_get(policy(state))
        losses = []
        for _ in range(ROLLOUTS):
            state, metrics = update(state)
            losses.append(metrics["loss"].total)
        return [
            np.array(losses),
            *jax.tree.leaves(jax.tree.map(np.subtract, policy(state), before)),
        ]


def disagreement(work: str) -> list[float]:
    """Return the GPU's relative error against the CPU, in the losses and in the worst weights."""
    algo = (SMALL_PPO if "ppo" in work else SMALL_Q) | {"network": {"standardise": False}}
    trainer = covey.Trainer(covey.load_experiment(HERE / f"work/{work}.yaml", algo=algo))
    expected = trained(trainer, jax.devices("cpu")[0], "cpu")
    actual = trained(trainer, jax.devices()[0], "gpu")
    losses, *weights = (
        np.linalg.norm(ours - right) / (np.linalg.norm(right) + 1e-5)
        for ours, right in zip(actual, expected, strict=True)
    )
    return [losses, np.max(weights)]


def speeds(names: list[str], options: argparse.Namespace) -> Iterator[list[str]]:
    """Yield a row for each work. They compile side by side, before any of them is timed."""

    def start(name: str) -> list[Contestant]:
        if name in speed.WORK:
            return speed.covey_and_peer(name, options)
        return [speed.covey_on(*name.split())]

    with ThreadPoolExecutor(max(cores() // 2, 1)) as pool:
        starts = list(pool.map(start, names))
    for name, both in zip(names, starts, strict=True):
        rates = race(both, turns=3)
        gigabytes = " / ".join(f"{each.finish() / 1e9:.1f}" for each in both)
        yield [name, *speed.speed_cells(rates), gigabytes]


def main() -> None:
    options = speed.parser_of_peers(__doc__).parse_args()
    began = time.monotonic()
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
    device = jax.devices()[0]
    if device.platform == "cpu" and shutil.which("nvidia-smi"):
        sys.exit("FAILED: there is a driver, but JAX finds no GPU. Try: make gpu-check CUDA=cuda")
    where = "NO GPU: JAX sees only the CPU" if device.platform == "cpu" else device.device_kind
    print(f"{where}; jax {jax.__version__}", flush=True)

    with ProcessPoolExecutor(len(CHECKED), get_context("spawn")) as pool:  # They free their memory.
        errors = dict(zip(CHECKED, pool.map(disagreement, CHECKED), strict=True))
    rows = ([work, *(f"{error:.1e}" for error in both)] for work, both in errors.items())
    table(["Distance from the CPU's", "Losses", "Changes of weights, in the worst array"], rows)
    if not all(error < TOLERANCE for error in chain(*errors.values())):
        sys.exit(f"FAILED: a distance is not under {TOLERANCE}.")

    quick = score.RACES["spread"]._replace(scored_in=None)
    figures = score.run_covey(quick, seed=0)
    table(
        ["Preset", "Return", "Cold, s", "Warm, s"], [[quick.preset, *map("{:.1f}".format, figures)]]
    )
    if figures[0] < LEARNED_RETURN:
        sys.exit(f"FAILED: the return should be above {LEARNED_RETURN}.")

    rows = chain(speeds(SMALL, options), speeds(LARGE, options))
    table(["Work (covey / peer)", "Steps/s", "Ratio", "Peak GB"], rows)
    print(f"\nPassed, in {time.monotonic() - began:.0f} s.")


if __name__ == "__main__":
    main()
