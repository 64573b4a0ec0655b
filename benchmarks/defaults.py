"""Scores covey's default settings on the tasks of defaults.yaml, with no preset.

    python benchmarks/defaults.py                          print the table of stored scores
    python benchmarks/defaults.py LABEL [TASK[/ALGORITHM] ...] [--set KEY=VALUE ...]

The second form trains three seeds of each pair of task and algorithm, and stores their scores in
defaults.json under LABEL. It skips the pairs that LABEL already has, so it can be stopped and run
again. Without TASK, it takes all the tasks that are not held out.

A score is scaled from random play, at 0, to the best mean of any label and algorithm on that task,
at 1. So scaled scores fall when a better setting is found. Seconds are CPU time, with compiling.
The results page shows the label "defaults", beside "f0af94f" and the labels of defaults_peer.py.
"""

import argparse
import json
import math
import os
import subprocess
import sys
import tempfile
import time
import warnings
from collections import defaultdict
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import yaml
from filelock import FileLock

HERE = Path(__file__).resolve().parent
RESULTS = HERE / "defaults.json"
TASKS = {task["name"]: task for task in yaml.safe_load((HERE / "defaults.yaml").read_bytes())}
SEEDS = 3

Record = dict[str, Any]


def train(pair: str, overrides: list[str]) -> Record:
    """Train one TASK/ALGORITHM with whichever covey is on the import path."""
    import covey

    warnings.simplefilter("ignore", covey.LearningWarning)
    name, algorithm = pair.split("/")
    task = TASKS[name]
    with tempfile.TemporaryDirectory() as scratch:
        began = time.process_time()
        run = covey.train(
            algorithm,
            overrides,
            env={"id": task["env"], "options": task.get("options", {})},
            total_steps=task["steps"],
            seeds=SEEDS,
            eval={"points": 4, "episodes": 16},
            out=Path(scratch, "run"),
        )
        seconds = time.process_time() - began
        curve = defaultdict(list)
        for row in run.metrics():
            if "eval/return" in row:
                curve[row["step"]].append(round(row["eval/return"], 3))
        baselines = json.loads((run.path / "baselines.json").read_bytes())
    return {
        "overrides": overrides,
        "returns": [round(score, 3) for score in run.result["returns"]],
        "seconds": round(seconds, 1),
        "curve": curve,
        "random": baselines["random"]["return"],
    }


def train_in_process(pair: str, overrides: list[str], source: Path) -> Record:
    code = f"import defaults, json; print(json.dumps(defaults.train({pair!r}, {overrides!r})))"
    paths = {"PYTHONPATH": os.pathsep.join([str(source), str(HERE)])}
    output = subprocess.check_output([sys.executable, "-c", code], env=os.environ | paths)
    return json.loads(output.splitlines()[-1])


def read_results() -> list[Record]:
    return json.loads(RESULTS.read_bytes())


def store(record: Record) -> None:
    """Add a record to the file, which has one to a line. Several commands can work at once."""
    with FileLock(Path(tempfile.gettempdir(), "covey-defaults.lock")):
        lines = ",\n".join(json.dumps(each) for each in [*read_results(), record])
        RESULTS.write_text(f"[\n{lines}\n]\n", encoding="utf-8")


def pairs_of(names: list[str]) -> list[str]:
    pairs = []
    for name in names:
        task, _, algorithm = name.partition("/")
        algorithms = [algorithm] if algorithm else TASKS[task]["algorithms"]
        pairs += [f"{task}/{each}" for each in algorithms]
    return pairs


def random_play(pair: str, results: list[Record]) -> float:
    return next(x["random"] for x in on_task(pair, results) if "random" in x)


def on_task(pair: str, results: list[Record]) -> list[Record]:
    task = pair.partition("/")[0]
    return [record for record in results if record["pair"].startswith(f"{task}/")]


def scaled_score(record: Record, results: list[Record], seconds: float = math.inf) -> float | None:
    """Return the scaled mean, or None if nothing has yet beaten random play on the task.

    If the record took more than `seconds`, its score is read from its curve, at that share of it.
    """
    random = random_play(record["pair"], results)
    best = max(fmean(x["returns"]) for x in on_task(record["pair"], results))
    if best <= random:
        return None
    score = fmean(record["returns"])
    if record["seconds"] > seconds:
        steps = [0, *map(int, record["curve"])]
        means = [random, *map(fmean, record["curve"].values())]
        score = np.interp(steps[-1] * seconds / record["seconds"], steps, means)
    return (score - random) / (best - random)


def print_table(pairs: list[str]) -> None:
    results = read_results()
    print("| Task and algorithm | Label | Returns | Random play | Scaled | Seconds |")
    print("|---|---|---|---|---|---|")
    for pair in pairs:
        records = [record for record in results if record["pair"] == pair]
        if not records:
            print(f"| {pair} | | not measured | | | |")
        for record in records:
            scaled = scaled_score(record, results)
            cells = [
                pair,
                record["label"],
                ", ".join(f"{score:.4g}" for score in record["returns"]),
                f"{random_play(pair, results):.4g}",
                "" if scaled is None else f"{scaled:.2f}",
                f"{record['seconds']:.0f}",
            ]
            print(f"| {' | '.join(cells)} |")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("label", nargs="?")
    parser.add_argument("tasks", nargs="*")
    parser.add_argument("--set", nargs="+", default=[], help="changes to the default settings")
    parser.add_argument("--source", type=Path, default=HERE.parent / "src", help="another src/")
    parser.add_argument("--held-out", action="store_true", help="take the held-out tasks instead")
    args = parser.parse_args()

    chosen = [name for name, task in TASKS.items() if task.get("held_out", False) == args.held_out]
    pairs = pairs_of(args.tasks or chosen)
    if args.label:
        for pair in pairs:
            stored = {(record["label"], record["pair"]) for record in read_results()}
            if (args.label, pair) not in stored:
                record = train_in_process(pair, args.set, args.source.resolve())
                store({"label": args.label, "pair": pair} | record)
    print_table(pairs)


if __name__ == "__main__":
    main()
