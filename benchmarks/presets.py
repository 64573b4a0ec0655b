"""Trains the tuned presets, and rewrites their rows in docs/presets.md.

    python benchmarks/presets.py [--seeds N] [ROW ...]

A row is a preset's name, with any overrides, as the table's first column has it. By default, all
but those meant for a GPU are run. Run it on an otherwise idle machine.
"""

import argparse
import json
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from covey.config.loading import load_experiment

PAGE = Path(__file__).parents[1] / "docs/presets.md"
FOR_A_GPU = {"ppo/minigrid-fourrooms", "transfqmix/smax-5m-vs-6m"}


def covey(*arguments: str) -> dict:
    return json.loads(
        subprocess.check_output([sys.executable, "-m", "covey", *arguments, "--json"])
    )


def measure(row: str, count: int | None) -> str:
    preset, *overrides = row.split()
    on_spread = load_experiment(preset).env.id == "spread"
    count = count or (3 if on_spread else 2)
    seeds = [f"seeds={count}", f"shards={1 + count % 2}"]  # Either way, even work for two cores.
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        score = result = covey("train", preset, *overrides, *seeds, "--out", folder)
        seconds = time.perf_counter() - began
        if on_spread:
            score = covey("eval", folder, "env.id=jaxmarl:MPE_simple_spread_v3")
    metrics = [f"`{name}` {x:.2f}" for name, x in score["metrics"].items() if "/" not in name]
    error = "" if count == 1 else f" ± {score['standard_error']:.2f}"
    cells = [
        f"`{row}`",
        f"{result['steps'] / 1e6:.2g}M",
        str(len(score["returns"])),
        f"{score['return']:.3g}{error}".replace("-", "−"),
        ", ".join(metrics),
        f"{seconds:.0f} s",
    ]
    return f"| {' | '.join(cells)} |\n"


def main() -> None:
    every_row = re.findall(r"^\| `(.+?)` \| \d", PAGE.read_text("utf-8"), flags=re.M)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--seeds", type=int, help="by default 3 on Spread, and 2 elsewhere")
    options = parser.parse_args()
    for row in options.rows or [row for row in every_row if row not in FOR_A_GPU]:
        print(line := measure(row, options.seeds), end="", flush=True)
        before, table, after = re.split(
            r"((?:^\| `.*\n)+)", PAGE.read_text("utf-8"), maxsplit=1, flags=re.M
        )
        lines = {old.split("`")[1]: old for old in table.splitlines(keepends=True)} | {row: line}
        PAGE.write_text(before + "".join(lines[name] for name in sorted(lines)) + after, "utf-8")


if __name__ == "__main__":
    main()
