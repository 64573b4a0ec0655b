"""Time a study of 8 learning rates × 3 seeds of 100,000 steps, from an empty cache to its report.

    python benchmarks/grid.py [OTHER_CHECKOUT] [--repeats N]

With another checkout, or its src folder, the two take turns.
"""

import argparse
import os
import tempfile
from pathlib import Path

from processes import COVEY, HERE, ratio, spread_of, table, timed

RATES = "1e-4,2e-4,5e-4,1e-3,2e-3,3e-3,5e-3,1e-2"
STUDY = [*COVEY, "study", "ppo", "seeds=3", "total_steps=100000", "--grid", f"algo.lr={RATES}"]


def time_study(checkout: Path) -> tuple[float, float]:
    """Return the study's seconds on the clock, and its seconds of CPU time."""
    source = checkout / "src" if (checkout / "src").is_dir() else checkout
    with tempfile.TemporaryDirectory() as folder:
        before = os.times()
        seconds, _ = timed([*STUDY, "--out", "study"], folder, PYTHONPATH=str(source.resolve()))
        after = os.times()
    user = after.children_user - before.children_user
    system = after.children_system - before.children_system
    return seconds, user + system


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("other", nargs="?", type=Path, help="another checkout to compare with")
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    checkouts = {"This checkout": HERE.parent}
    if arguments.other:
        if not any((arguments.other / name).is_dir() for name in ("covey", "src/covey")):
            parser.error(f"{arguments.other} holds no source of covey")
        checkouts[str(arguments.other)] = arguments.other

    seconds: dict[str, list[float]] = {name: [] for name in checkouts}
    cpu_seconds: dict[str, list[float]] = {name: [] for name in checkouts}
    for _ in range(arguments.repeats):
        for name, checkout in checkouts.items():
            on_the_clock, on_the_cpu = time_study(checkout)
            seconds[name].append(on_the_clock)
            cpu_seconds[name].append(on_the_cpu)

    ours = seconds["This checkout"]
    rows = [
        [name, spread_of(seconds[name]), spread_of(cpu_seconds[name]), ratio(seconds[name], ours)]
        for name in checkouts
    ]
    table(["Source", "Seconds", "CPU seconds", "Seconds over this checkout's"], rows)


if __name__ == "__main__":
    main()
