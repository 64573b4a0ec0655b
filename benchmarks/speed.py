"""covey's speed, beside its peers' on equal work. It prints the tables of docs/performance.md.

    python benchmarks/speed.py [PART ...] [--jaxmarl DIR] [--xland DIR] [--sb3] [--sbx] [--rejax]
                               [--purejaxql DIR] [--mava DIR] [--peer-python PYTHON]

A part is a file's name in benchmarks/work, start, scaling, team, score, or one of score's tasks:
spread, smax, overcooked or minigrid. By default all are run. Without a peer, covey is timed alone.
With --covey SRC, the peer on equal work and start-up is the `src` folder of another checkout of
covey. Run it on an otherwise idle machine.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

import score
import start
from processes import HERE, ratio, table
from turns import Contestant, race

HEADER = ["Work (covey / peer)", "Steps/s", "Ratio", "GFLOP/s", "Compile, s", "Peak GB"]


def _agent(inputs: int, dense: int, gru: int, heads: int) -> int:
    return inputs * dense + 3 * gru * (dense + gru) + heads


def _qmix(state: int, agents: int, width: int, hidden: int) -> int:
    return 2 * state * (hidden + width) + hidden * width * (agents + 1) + width


def _transformer(tokens: int, read: int) -> int:
    """Count two blocks of widths 32 and 128. The second computes only `read` outputs."""
    return 2 * tokens * 2 * 32 * 32 + (tokens + read) * 2 * 32 * (32 + 128 + tokens)


def _team(*, retains: bool) -> int:
    """Count one agent's part of MAT or Sable: three mixers, two feedforwards and two heads."""
    mixer = 64 * 64 * (7 if retains else 4) + 2 * 64 * (24 if retains else 3)
    feedforward_layers = 3 if retains else 2
    return 64 * (21 + 6 + 6) + 3 * mixer + 64 * 64 * (2 * feedforward_layers + 2)


def _sac(critic_inputs: int) -> int:
    """A step is replayed 32 times. The actor makes four passes, and each twin six."""
    actor = 128 * (18 + 128 + 10)
    critic = 128 * (critic_inputs + 128 + 1)
    return 3 * (actor + 32 * (4 * actor + 12 * critic))


_SPREAD = 3 * _agent(21, 64, 64, 64 * 5)
_SMAX = 5 * _agent(132, 512, 512, 512 * 10)
_MLP = 64 * (4 + 64 + 2)
_CONVOLUTIONS = 36 * 100 * 16 + 25 * 64 * 32 + 16 * 128 * 64
# Multiply-adds in matrix products, per environment step: one pass to act, then for each time a
# step is replayed, four (Q-learning: target, forward, two backward) or three (PPO).
WORK = {
    "qmix-spread": _SPREAD + 4 * 4 * (_SPREAD + _qmix(54, 3, 32, 128)),
    "vdn-spread": (1 + 4 * 4) * _SPREAD,
    "iql-spread": (1 + 4 * 4) * _SPREAD,
    "transfqmix-spread": (1 + 4 * 4) * 3 * _transformer(7, 1) + 4 * 4 * _transformer(12, 6),
    "ippo-spread": (1 + 4 * 3) * 3 * _agent(18, 128, 128, 2 * 128 * 128 + 128 * 6),
    "qplex-spread": _SPREAD + 4 * 4 * (_SPREAD + 2 * 128 * (54 + 3) + 54 * 16 + 69 * 12),
    "happo-spread": (2 + 4 * 3) * 3 * _agent(18, 128, 128, 128 * 133)
    + (1 + 4 * 3) * _agent(54, 128, 128, 128 * 129),
    "mat-spread": (1 + 4 * 3) * 3 * _team(retains=False),
    "sable-spread": (1 + 4 * 3) * 3 * _team(retains=True),
    "isac-spread": _sac(18 + 5),
    "masac-spread": _sac(54 + 15 + 3),
    "qmix-smax": _SMAX + 16 * 4 * (_SMAX + _qmix(120, 5, 64, 256)),
    "ppo-xland": (1 + 3) * (_CONVOLUTIONS + 3 * 128 * (1035 + 128) + 2 * 128 * 128 + 128 * 7),
    "ppo-mlp": (1 + 4 * 3) * 2 * _MLP,
    "ppo-mlp-seeds": (1 + 4 * 3) * 2 * _MLP,
    "ppo-gym": (1 + 4 * 3) * 2 * _MLP,
    "pqn-minatar": (2 + 2 * 3) * (81 * 16 * (16 + 128) + 128 * 3),
    "dqn-mlp": (1 + 16 * 5) * _MLP,  # With double Q-learning, the online network reads both steps.
    "sac-mlp": (1 + 16 * (4 + 12)) * _MLP,
    "ppo-cartpole": (1 + 20 * 3) * 2 * (4 * 64 * (4 + 64) + 64 * 64),
    "ppo-cartpole-wide": (1 + 10 * 3) * 2 * (4 * 256 * (4 + 256) + 256 * 64 + 64 * 64),
}
SCALING = {
    "10 × seeds": ["seeds=10"],
    "10 × environments": ["algo.num_envs=80"],
    "10 × replay": ["algo.replay.capacity=1350000"],
    "10 × agents": ["env.options.agents=30", "algo.replay.capacity=13500"],
}


def covey_on(work: str, *overrides: str, **environment: str) -> Contestant:
    command = [sys.executable, HERE / "time_covey.py", HERE / f"work/{work}.yaml", *overrides]
    return Contestant(command, environment)


def measure_peak() -> float:
    """Return the GFLOP/s of one accelerator, or of one core times the number of cores."""
    script = (
        "import os, jax, kernels\n"
        "cores = getattr(os, 'sched_getaffinity', lambda _: {0})(0)\n"
        "getattr(os, 'sched_setaffinity', lambda *_: None)(0, {min(cores)})\n"
        "print(kernels.peak_gflops() * (len(cores) if jax.default_backend() == 'cpu' else 1))"
    )
    return float(subprocess.check_output([sys.executable, "-c", script], cwd=HERE))


def peer_of(work: str, options: argparse.Namespace) -> tuple[str, Path | None]:
    """Return the script that times a work's peer, and the peer's checkout if there is one."""
    algorithm, _, task = work.partition("-")
    if algorithm in ("sable", "masac"):
        return "time_mava.py", options.mava
    if algorithm in ("qplex", "happo", "mat", "isac"):
        return "", None
    if task.startswith("mlp"):
        return "time_rejax.py", HERE if options.rejax else None
    if task == "gym":
        return "time_peer.py", HERE if options.sbx else None
    if task == "minatar":
        return "time_peer.py", options.purejaxql
    if task.startswith("cartpole"):
        return "time_peer.py", HERE if options.sb3 else None
    return "time_peer.py", options.xland if task == "xland" else options.jaxmarl


def covey_and_peer(work: str, options: argparse.Namespace) -> list[Contestant]:
    """Start covey on a work, and then its peer if the options name one."""
    script, checkout = peer_of(work, options)
    both = [covey_on(work)]
    if options.covey:
        both.append(covey_on(work, PYTHONPATH=str(options.covey)))
    elif checkout:
        both.append(Contestant([options.peer_python, HERE / script, work, checkout]))
    if both[0].on_cpu != both[-1].on_cpu:
        sys.exit("Only one of covey and the peer sees the GPU. Install jax[cuda12] for both.")
    return both


def speed_cells(rates: list[list[float]]) -> list[str]:
    """Return two cells of a table: each contestant's steps a second, and the ratio to a peer."""
    medians = " / ".join(f"{median(each):,.0f}" for each in rates)
    return [medians, ratio(*rates) if len(rates) > 1 else ""]


def equal_work(works: Iterable[str], options: argparse.Namespace) -> Iterator[list[str]]:
    peak = measure_peak()
    for work in works:
        both = covey_and_peer(work, options)
        rates = race(both, turns=2 if "smax" in work else 5)
        gflops = [2e-9 * WORK[work] * median(each) for each in rates]
        yield [
            work,
            *speed_cells(rates),
            " / ".join(f"{each:.0f}" for each in gflops) + f" of {peak:.0f}",
            " / ".join(f"{each.compile_seconds:.0f}" for each in both),
            " / ".join(f"{each.finish() / 1e9:.2f}" for each in both),
        ]


def scaling() -> Iterator[list[str]]:
    """Each variant takes turns with the plain run. Time is that of one rollout of all seeds."""
    plain = covey_on("vdn-spread")
    rows = []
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


def team_sizes() -> Iterator[list[str]]:
    """Time Sable in a task whose cost for each agent does not grow with the team."""
    overrides = ["env.id=py:crowd:make", "algo.num_envs=8", "algo.rollout_steps=64"]
    teams = {
        agents: covey_on("sable-spread", *overrides, f"env.options.agents={agents}")
        for agents in (10, 30, 100)
    }
    rates = race(list(teams.values()), turns=3)
    for (agents, team), team_rates in zip(teams.items(), rates, strict=True):
        yield [
            f"{agents}",
            f"{median(team_rates):,.0f}",
            ratio(rates[0], team_rates),
            f"{team.finish() / 1e9:.2f}",
        ]


def parser_of_peers(usage: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(usage=usage)
    parser.add_argument("--jaxmarl", type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--mava", type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--sb3", action="store_true", help="the peer's Python has sb3-contrib")
    parser.add_argument("--purejaxql", type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--sbx", action="store_true", help="the peer's Python has SBX")
    parser.add_argument("--rejax", action="store_true", help="the peer's Python has Rejax")
    parser.add_argument("--covey", type=os.path.abspath)
    parser.add_argument("--xland", type=lambda path: Path(path).resolve(strict=True))
    parser.add_argument("--peer-python", type=os.path.abspath, default=sys.executable)
    return parser


def main() -> None:
    everything = [*WORK, "score", *score.RACES, "start", "scaling", "team"]
    parser = parser_of_peers(__doc__)
    parser.add_argument("parts", nargs="*", default=everything)
    options = parser.parse_args()
    if unknown := set(options.parts) - set(everything):
        parser.error(f"unknown parts {sorted(unknown)}: choose from {everything}")

    if works := [part for part in options.parts if part in WORK]:
        table(HEADER, equal_work(works, options))
    if races := [name for name in score.RACES if {name, "score"} & set(options.parts)]:
        table(score.HEADER, score.time_to_score(races, options))
    if "start" in options.parts:
        table(start.HEADER, start.start_up(options.covey))
    if "scaling" in options.parts:
        table(["Change", "Steps/s", "× time", "× memory"], scaling())
    if "team" in options.parts:
        table(["Agents", "Steps/s", "× time", "Peak GB"], team_sizes())


if __name__ == "__main__":
    main()
