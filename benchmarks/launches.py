"""Count what one rollout and its update would launch on an H100, on a machine with no GPU.

    pip install --no-deps --target DIR jax-cuda12-pjrt==V jax-cuda12-plugin==V nvidia-cuda-nvcc-cu12
    PYTHONPATH=DIR python benchmarks/launches.py [WORK | PRESET ...] [KEY=VALUE ...]

V is jax's version. It compiles the very program that `covey train` would. Autotuning needs the
card, so it is off, and so are the Triton products that rely on it. A count is not a time.
It fails if a work of benchmarks/work is over its limit, or if a rollout waits for the host.
"""

import os
import re
import sys
import time
from collections import Counter
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from unittest import mock

import jax
import numpy as np
from jax.experimental.topologies import get_topology_desc

import covey
from covey.devices.mesh import SPREAD, DeviceMesh
from covey.maths.platform import compiling_for
from covey.training.programs import Programs

LIMITS = {"qmix-spread": 900, "ippo-spread": 13_000, "transfqmix-spread": 4_000}
CARD = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "shared_memory_per_block": 48 * 1024,
    "shared_memory_per_block_optin": 227 * 1024,
    "shared_memory_per_core": 228 * 1024,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
}
FREE = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "after-all"}
"""The operations that launch nothing. Any other counts as one launch."""


class OnH100(DeviceMesh):
    @cached_property
    def grid(self) -> jax.sharding.Mesh:
        properties = " ".join(f"{name}: {value}" for name, value in CARD.items())
        description = (
            'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" '
            "runtime_version { major: 12 minor: 9 } dnn_version_info { major: 9 minor: 7 } "
            f"gpu_device_info {{ {properties} }}"
        )
        card = get_topology_desc(platform="cuda", target_config=description, topology="1x1x1")
        return jax.sharding.Mesh(np.reshape(card.devices, (1, 1)), tuple(SPREAD))

    def indices(self) -> jax.ShapeDtypeStruct:
        return self.placed_shapes(np.zeros((*self.shape, 2), np.int32))


def count(program: str) -> Counter:
    """Count the launches and waits in compiled HLO.

    Every side of a branch counts. A loop of unknown length counts once.
    """
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) .*\{\n((?:  .*\n)+)", program, re.M))

    def within(name: str) -> Counter:
        counts = Counter()
        for line in bodies[name].splitlines():
            kind = re.search(r" = .*? ([a-z][a-z-]*)\(", line)[1]
            if kind not in ("while", "conditional", "call"):
                if kind not in FREE:
                    counts["launches"] += 1
                continue
            passes = re.search(r'known_trip_count":\{"n":"(\d+)', line)
            if kind != "call" and not passes:
                counts["waits"] += 1
            repeats = int(passes[1]) if passes else 1
            called = re.sub(r"condition=%\S+", "", line) if passes else line
            for inner in bodies.keys() & set(re.findall(r"%([\w.-]+)", called)):
                counts.update({key: repeats * number for key, number in within(inner).items()})
        return counts

    return within(re.search(r"^ENTRY %(\S+)", program, re.M)[1])


def count_one_rollout(experiment: covey.Experiment) -> Counter:
    mesh = OnH100(experiment.seeds, experiment.shards or 1)
    # A card that is not there cannot say how much memory it has.
    with compiling_for("gpu"), mock.patch("covey.training.programs.check_fits"):
        programs = Programs(covey.Trainer(experiment, shards=mesh.shard_axes()), mesh)
        counts = count(programs.chunk.compiling.result().as_text())
    if programs.longest_chunk > 1:  # The loop over a chunk's rollouts has no fixed length.
        counts["waits"] -= 1
    return counts


def use_the_compiler_alone() -> None:
    nvcc = find_spec("nvidia.cuda_nvcc").submodule_search_locations[0]
    flags = "--xla_gpu_autotune_level=0 --xla_gpu_enable_triton_gemm=false"
    os.environ["XLA_FLAGS"] = f"{flags} --xla_gpu_cuda_data_dir={nvcc}"
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"


def main() -> None:
    use_the_compiler_alone()
    overrides = [word for word in sys.argv[1:] if "=" in word]
    missed = False
    print("| Work | Launches | Limit | Waits for the host | Compile, s |\n|---|---|---|---|---|")
    for name in [word for word in sys.argv[1:] if "=" not in word] or LIMITS:
        work = Path(__file__).parent / f"work/{name}.yaml"
        began = time.perf_counter()
        experiment = covey.load_experiment(work if work.exists() else name, overrides)
        counts = count_one_rollout(experiment)
        seconds = time.perf_counter() - began
        limit = f"{LIMITS[name]:,}" if name in LIMITS else ""
        print(f"| {name} | {counts['launches']:,} | {limit} | {counts['waits']} | {seconds:.0f} |")
        missed |= counts["launches"] > LIMITS.get(name, np.inf) or counts["waits"] > 0
    sys.exit(missed)


if __name__ == "__main__":
    main()
