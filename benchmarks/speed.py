"""covey's speed, beside its peers' on equal work. It prints the tables of docs/performance.md.

    python benchmarks/speed.py [PART ...] [--jaxmarl DIR] [--xland DIR] [--peer-python PYTHON]

A part is a file's name in benchmarks/work, or score, start or scaling; by default all are run.
Without a peer's checkout, covey is timed alone. With --covey SRC, the peer on equal work is the
`src` folder of another checkout of covey. Run it on an otherwise idle machine.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean, median

from turns import Contestant

HERE = Path(__file__).resolve().parent
COVEY = [sys.executable, "-m", "covey"]
JAXMARL_SPREAD = "env.id=jaxmarl:MPE_simple_spread_v3"
TURNS, TURN_SECONDS = 5, 1.5


def _agent(inputs: int, dense: int, gru: int, heads: int) -> int:
    return inputs * dense + 3 * gru * (dense + gru) + heads


def _qmix(state: int, agents: int, width: int, hidden: int) -> int:
    return 2 * state * (hidden + width) + hidden * width * (agents + 1) + width


def _transformer(tokens: int, read: int) -> int:
    """Two blocks of width 32 and inner width 128. The second computes only the outputs read."""
    return 2 * tokens * 2 * 32 * 32 + (tokens + read) * 2 * 32 * (32 + 128 + tokens)


_SPREAD = 3 * _agent(21, 64, 64, 64 * 5)
_SMAX = 5 * _agent(132, 512, 512, 512 * 10)
_CONVOLUTIONS = 36 * 128 * 16 + 25 * 64 * 32 + 16 * 128 * 64
# Multiply-adds in matrix products, per environment step: one pass to act, then for each time a
# step is replayed, four (Q-learning: target, forward, two backward) or three (PPO).
WORK = {
    "qmix-spread": _SPREAD + 4 * 4 * (_SPREAD + _qmix(54, 3, 32, 128)),
    "vdn-spread": (1 + 4 * 4) * _SPREAD,
    "iql-spread": (1 + 4 * 4) * _SPREAD,
    "transfqmix-spread": (1 + 4 * 4) * 3 * _transformer(7, 1) + 4 * 4 * _transformer(12, 6),
    "ippo-spread": (1 + 4 * 3) * 3 * _agent(18, 128, 128, 2 * 128 * 128 + 128 * 6),
    "qmix-smax": _SMAX + 16 * 4 * (_SMAX + _qmix(120, 5, 64, 256)),
    "ppo-xland": (1 + 3) * (_CONVOLUTIONS + 3 * 128 * (1035 + 128) + 2 * 128 * 128 + 128 * 7),
    "ppo-cartpole": (1 + 20 * 3) * 2 * (4 * 64 * (4 + 64) + 64 * 64),
    "ppo-cartpole-wide": (1 + 10 * 3) * 2 * (4 * 256 * (4 + 256) + 256 * 64 + 64 * 64),
}
SCALING = {
    "10 × seeds": ["seeds=10"],
    "10 × environments": ["algo.num_envs=80"],
    "10 × replay": ["algo.replay.capacity=1350000"],
    "10 × agents": ["env.options.agents=30", "algo.replay.capacity=13500"],
}


def table(header: Sequence[str], rows: Iterator[Sequence[str]]) -> None:
    print(f"\n| {' | '.join(header)} |\n{'|---' * len(header)}|", flush=True)
    for row in rows:
        print(f"| {' | '.join(row)} |", flush=True)


def covey_on(work: str, *overrides: str, **environment: str) -> Contestant:
    command = [sys.executable, HERE / "time_covey.py", HERE / f"work/{work}.yaml", *overrides]
    return Contestant(command, environment)


def race(contestants: Sequence[Contestant], turns: int = TURNS) -> list[list[float]]:
    """Each one's steps a second in each of its turns."""
    rounds = [[each.rate(TURN_SECONDS) for each in contestants] for _ in range(turns)]
    return [list(rates) for rates in zip(*rounds, strict=True)]


def ratio(ours: Sequence[float], theirs: Sequence[float]) -> str:
    ratios = [a / b for a, b in zip(ours, theirs, strict=True)]
    return f"{median(ratios):.2f} ({min(ratios):.2f} to {max(ratios):.2f})"


def measure_peak() -> float:
    """GFLOP/s of the machine: of one accelerator, or of one core times the number of cores."""
    script = (
        "import os, jax, kernels\n"
        "cores = getattr(os, 'sched_getaffinity', lambda _: {0})(0)\n"
        "getattr(os, 'sched_setaffinity', lambda *_: None)(0, {min(cores)})\n"
        "print(kernels.peak_gflops() * (len(cores) if jax.default_backend() == 'cpu' else 1))"
    )
    return float(subprocess.check_output([sys.executable, "-c", script], cwd=HERE))


def equal_work(works: Sequence[str], options: argparse.Namespace) -> Iterator[list[str]]:
    peak = measure_peak()
    for work in works:
        checkout = options.xland if "xland" in work else options.jaxmarl
        checkout = options.sb3 and HERE if "cartpole" in work else checkout
        both = [covey_on(work)]
        if options.covey:
            both.append(covey_on(work, PYTHONPATH=str(options.covey)))
        elif checkout:
            both.append(Contestant([options.peer_python, HERE / "time_peer.py", work, checkout]))
        rates = race(both, turns=2 if "smax" in work else TURNS)
        gflops = [2e-9 * WORK[work] * median(each) for each in rates]
        yield [
            work,
            " / ".join(f"{median(each):,.0f}" for each in rates),
            ratio(*rates) if both[1:] else "",
            " / ".join(f"{each:.0f}" for each in gflops) + f" of {peak:.0f}",
            " / ".join(f"{each.compile_seconds:.0f}" for each in both),
            " / ".join(f"{each.finish() / 1e9:.2f}" for each in both),
        ]


def scaling() -> Iterator[list[str]]:
    """Each variant takes turns with the plain run. Time is that of one rollout of all seeds."""
    plain, rows = covey_on("vdn-spread"), []
    variants = [(name, overrides, {}) for name, overrides in SCALING.items()]
    variants.append(("One device", [], {"JAX_NUM_CPU_DEVICES": "1", "CUDA_VISIBLE_DEVICES": "0"}))
    for name, overrides, environment in variants:
        variant = covey_on("vdn-spread", *overrides, **environment)
        base, rates = race([plain, variant], turns=3)
        steps = 10 if name in ("10 × seeds", "10 × environments") else 1
        time_taken = ratio([steps * rate for rate in base], rates)
        rows.append((name, f"{median(rates):,.0f}", time_taken, variant.finish()))
    memory = plain.finish()
    for *row, peak in rows:
        yield [*row, f"{peak / memory:.2f}"]


def timed(command: Sequence[str], folder: str) -> float:
    """The seconds that a whole process takes, with `folder` as its home and its cache."""
    began, environment = time.perf_counter(), os.environ | {"XDG_CACHE_HOME": folder}
    subprocess.run(command, cwd=folder, env=environment, check=True, capture_output=True)
    return time.perf_counter() - began


def time_to_score(options: argparse.Namespace) -> Iterator[list[str]]:
    seconds, scores = [], []
    for seed in range(3):
        with tempfile.TemporaryDirectory() as folder:
            train = [*COVEY, "train", "vdn/spread-fast", f"seed={seed}", "--out", "run"]
            seconds.append(timed(train, folder))
            result = subprocess.check_output(
                [*COVEY, "eval", f"{folder}/run", JAXMARL_SPREAD, "--json"]
            )
            scores.append(json.loads(result)["return"])
    each = ", ".join(f"{score:.1f}" for score in scores)
    spread = f"{fmean(seconds):.1f} ({min(seconds):.1f} to {max(seconds):.1f})"
    yield ["covey, `vdn/spread-fast`", f"{fmean(scores):.1f} ({each})", spread, ""]
    if options.jaxmarl:
        script = options.jaxmarl / "baselines/QLearning/vdn_rnn.py"
        settings = ["+alg=ql_rnn_mpe", "alg.TOTAL_TIMESTEPS=2e6", "SAVE_PATH=null"]
        with tempfile.TemporaryDirectory() as folder:
            theirs = timed([options.peer_python, script, *settings], folder)
        yield ["JaxMARL's VDN, 2M steps", "", f"{theirs:.1f}", f"{theirs / fmean(seconds):.1f}"]


def start_up() -> Iterator[list[str]]:
    """The time until the first rollout's line is in the log."""
    with tempfile.TemporaryDirectory() as folder:
        for cache in ("cold", "warm"):
            log, began = Path(folder, cache, "metrics.jsonl"), time.perf_counter()
            command = [*COVEY, "train", "qmix/spread", "log.points=1e9", "--out", log.parent]
            environment = os.environ | {"XDG_CACHE_HOME": folder}
            with subprocess.Popen(command, env=environment, stderr=subprocess.DEVNULL) as process:
                while not (log.exists() and log.stat().st_size):
                    if process.poll() is not None:
                        raise RuntimeError(f"{command} failed.")
                    time.sleep(0.01)
                seconds = time.perf_counter() - began
                process.terminate()
            yield [cache, f"{seconds:.1f}"]


def main() -> None:
    everything = [*WORK, "score", "start", "scaling"]
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("parts", nargs="*", default=everything)
    parser.add_argument("--jaxmarl", type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--sb3", action="store_true", help="the peer's Python has sb3-contrib")
    parser.add_argument("--covey", type=Path)
    parser.add_argument("--xland", type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--peer-python", type=os.path.abspath, default=sys.executable)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(everything):
        parser.error(f"unknown parts {sorted(unknown)}: choose from {everything}")

    if works := [part for part in options.parts if part in WORK]:
        header = ["Work (covey / peer)", "Steps/s", "Ratio", "GFLOP/s", "Compile, s", "Peak GB"]
        table(header, equal_work(works, options))
    if "score" in options.parts:
        table(["Run", "Score", "Seconds", "× covey's"], time_to_score(options))
    if "start" in options.parts:
        table(["Cache", "Seconds to the first step"], start_up())
    if "scaling" in options.parts:
        table(["Change", "Steps/s", "× time", "× memory"], scaling())


if __name__ == "__main__":
    main()
