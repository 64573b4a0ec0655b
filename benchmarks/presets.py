"""Measures the rows of rows.yaml into covey's file of results, and writes docs/results.md.

    python benchmarks/presets.py [ROW ...]    those rows; by default, all that are out of date
    python benchmarks/presets.py --page       only write the page
    python benchmarks/presets.py --check      train an hour's worth again, against their floors

Runs are kept under --folder, so the same command goes on where it was stopped; to train a finished
row afresh, delete its run. Several of these commands can work at once, each on rows of its own.
"""

import argparse
import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections import defaultdict
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import results_page
import yaml
from filelock import FileLock

import covey
from covey.config.results import read_results
from covey.core.settings import with_values
from covey.core.system import replace_file
from covey.devices.mesh import DeviceMesh
from covey.envs.python.env import PythonTask
from covey.envs.task import Task
from covey.evaluation.config import EvalConfig
from covey.evaluation.evaluator import Evaluator
from covey.evaluation.exploitability import GameTree
from covey.evaluation.matchups import ALL_SEATS
from covey.evaluation.players import seat_players
from covey.evaluation.summary import summarise
from covey.planning.plan import make_plan
from covey.planning.task import make_task
from covey.policies.scripted import RandomPolicy
from covey.rollouts.protocol import EpisodeStats
from covey.runs.folder import RunFolder
from covey.runs.identity import policy_ids
from covey.training.diagnosis import diagnose

HOUR = 3600
CHECKING_SEED = 1000  # No row has it, so a check shares no seed with what it is held against.
FEWEST_EPISODES = 10  # With fewer, one bad episode could fail a check.

Record = dict[str, Any]


@dataclass(frozen=True)
class Row:
    """One row of the results page. rows.yaml explains the fields."""

    name: str
    train: str = ""
    label: str = ""
    seeds: int = 3
    score: str = ""
    published: str = ""
    idle: bool = False
    less: bool = False
    checked: bool = False
    tests: dict[str, str] = field(default_factory=dict)

    @property
    def arguments(self) -> list[str]:
        return [*shlex.split(self.train or self.name), f"seeds={self.seeds}", "shards=1"]

    @property
    def experiment(self) -> covey.Experiment:
        return covey.load_experiment(self.arguments[0], self.arguments[1:])

    @property
    def metric(self) -> str:
        return self.score or self.experiment.eval.metric

    @property
    def sign(self) -> int:
        return -1 if self.less else 1

    @property
    def fingerprint(self) -> str:
        """A hash of the row's arguments, its preset and the rows that it trains from."""
        experiment = covey.load_experiment(self.arguments[0])
        # A policy id also changes when one of the algorithm's defaults does.
        preset = policy_ids(experiment)[0] + experiment.model_dump_json(exclude_defaults=True)
        earlier = "".join(read_rows()[name].fingerprint for name in runs_named(self.train))
        return hashlib.sha256(f"{preset} {self.arguments}{earlier}".encode()).hexdigest()[:12]

    def is_in(self, results: dict[str, Record]) -> bool:
        record = results.get(self.name, {})
        tests = {label: test["command"] for label, test in record.get("tests", {}).items()}
        return record.get("fingerprint") == self.fingerprint and tests == self.tests


@cache
def read_rows() -> dict[str, Row]:
    rows = yaml.safe_load(Path(__file__).with_name("rows.yaml").read_bytes())
    return {name: Row(name, **fields or {}) for name, fields in rows.items()}


def runs_named(command: str) -> list[str]:
    return re.findall(r"runs/([\w/.-]+)", command)


@dataclass(frozen=True)
class Bench:
    """Commands run in `folder`, where a row's run is runs/NAME."""

    rows: dict[str, Row]
    folder: Path
    commit: str = ""

    def command(self, *arguments: str) -> Record:
        command = [sys.executable, "-m", "covey", *arguments, "--json"]
        # This folder is on the path because it holds scripted opponents.
        paths = os.pathsep.join([sys.path[0], os.environ.get("PYTHONPATH", ".")])
        options = {"cwd": self.folder, "env": os.environ | {"PYTHONPATH": paths}}
        return json.loads(subprocess.check_output(command, **options))

    def trained(self, row: Row, *changes: str) -> tuple[covey.Run, Record]:
        """Return the row's finished run, and a note of its fingerprint, commit and CPU seconds."""
        for name in runs_named(row.train):
            self.trained(self.rows[name])
        out = self.folder / "runs" / row.name
        note = self.folder / "notes" / row.name
        note.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(note.with_suffix(".lock")):
            kept = note.exists() and (out / "config.yaml").exists()
            made = json.loads(note.read_bytes()) if kept else {}
            begun = made.get("fingerprint") == row.fingerprint
            if not begun:
                shutil.rmtree(out, ignore_errors=True)  # It is of an earlier recipe.
                made = {"seconds": 0, "commit": self.commit, "fingerprint": row.fingerprint}
                note.write_text(json.dumps(made))
            if not (begun and covey.load_run(out).result):
                start = ["resume"] if begun else ["train", *row.arguments, *changes, "--out"]
                before = sum(os.times()[2:4])
                try:
                    self.command(*start, f"runs/{row.name}")
                finally:
                    made["seconds"] += round(sum(os.times()[2:4]) - before)
                    note.write_text(json.dumps(made))
        return covey.load_run(out), made

    def tested(self, row: Row, command: str) -> Record:
        for name in runs_named(command):
            self.trained(self.rows[name])
        verb, *arguments = shlex.split(command)
        result = self.command(verb, f"runs/{row.name}", *arguments)
        if verb == "eval":
            return {"command": command, "scores": by_seed(result)}
        matrices = [point["matrix"] for point in result["grid"]]
        return {"command": command, "matrices": rounded(matrices)}

    def measure(self, row: Row) -> Record:
        run, made = self.trained(row)
        result = run.result
        episodes = max(result["episodes"], 64)
        baselines = {"random": by_seed(unskilled(run.experiment, episodes, idle=False))}
        if row.idle:
            baselines["idle"] = by_seed(unskilled(run.experiment, episodes, idle=True))
        scores = by_seed(result)
        trained = np.array(scores[row.metric])
        (random,) = baselines["random"][row.metric]
        return {
            "metric": row.metric,
            "scores": scores,
            "floor": rounded(row.sign * floor(row.sign * trained, row.sign * random)),
            **baselines,
            "steps": result["steps"],
            "episodes": result["episodes"],
            **made,
            **gpu_of(run),
            "curve": curve(run, row.metric),
            "tests": {label: self.tested(row, command) for label, command in row.tests.items()},
        }


def gpu_of(run: covey.Run) -> Record:
    """Return the name of the GPU on which a run trained, or nothing if it trained on a CPU."""
    record = RunFolder(run.path).read_record()
    return {"gpu": record["devices"][0]} if record["kernels"] == "gpu" else {}


def random_play(task: Task, episodes: int, idle: bool) -> EpisodeStats:
    """Play episodes of random legal actions or, if `idle`, of the first legal action."""
    mesh = DeviceMesh(1, 1)
    batch = min(episodes, 16 if isinstance(task, PythonTask) else 128)
    players = {ALL_SEATS: mesh.stack([RandomPolicy(task.spec, idle)])}
    with closing(Evaluator(task, mesh, players, EvalConfig(episodes=batch))) as evaluator:
        return evaluator.score(players, 0, episodes)


def unskilled(experiment: covey.Experiment, episodes: int, idle: bool) -> Record:
    """Return the scores of random play, which also takes the place of every opponent."""
    task = make_task(experiment.env)
    plan = make_plan(with_values(experiment, {"eval.against": ("random",)}), task)
    if not plan.opposed:
        return summarise(random_play(task, episodes, idle))
    mesh = DeviceMesh(1, 1)
    policy = mesh.stack([RandomPolicy(task.spec)])
    players = seat_players(plan.matchups, policy, {"random": policy})
    config = EvalConfig(episodes=32)
    with closing(Evaluator(task, mesh, players, config, plan.groups)) as evaluator:
        stats = evaluator.score(players, 0, episodes)
    if hasattr(task.env, "deals"):
        tree = GameTree(task)
        uniform = tree.seen.legal / tree.seen.legal.sum(-1)[..., None]
        stats["exploitability"] = np.full((1, 1), tree.exploitability(uniform))
    return summarise(stats)


def rounded(numbers: Any) -> Any:
    return np.vectorize(lambda x: float(f"{x:.4g}"))(numbers).tolist()


def by_seed(result: Record) -> dict[str, list[float]]:
    scores = {"return": result["returns"]} | result["metrics_by_seed"]
    return {
        name: rounded(values)
        for name, values in scores.items()
        if not re.search("/(mean|last_)", name)
    }


def curve(run: covey.Run, metric: str) -> dict[int, list[float]]:
    """Return each seed's score at the steps where all were evaluated. A seed may skip some."""
    points = defaultdict(list)
    for line in run.metrics():
        if (value := line.get(f"eval/{metric}")) is not None:
            points[line["step"]].append(rounded(value))
    return {step: scores for step, scores in points.items() if len(scores) == run.experiment.seeds}


def floor(scores: list[float], random: float) -> float:
    """Return a score that the mean of as many new seeds should stay above.

    It lies four standard errors of the difference below the mean. A few seeds can agree by chance,
    so it is also a tenth of the way down to random play.
    """
    mean = np.mean(scores)
    error = np.std(scores, ddof=1) * np.sqrt(2 / len(scores))
    return mean - 4 * error - abs(mean - random) / 10


def store(root: Path, name: str, record: Record) -> None:
    """Put one record into the file of results, which has a line for each."""
    path = root / results_page.RESULTS
    with FileLock(Path(tempfile.gettempdir(), "covey-results.lock")):
        results = read_results(path) | {name: record}
        lines = [f"{json.dumps(name)}: {json.dumps(results[name])}" for name in sorted(results)]
        replace_file(path, ("{\n" + ",\n".join(lines) + "\n}\n").encode())


def to_check(rows: dict[str, Row], results: dict[str, Record]) -> list[Row]:
    """Return an hour of presets whose floors beat random play: the marked, then the quickest."""

    def telling(name: str) -> bool:
        record = results[name]
        row = rows[name]
        above = row.sign * (record["floor"] - record["random"][row.metric][0]) > 0
        is_cpu_preset = not row.train and "gpu" not in record
        return above and is_cpu_preset and record["episodes"] >= FEWEST_EPISODES

    names = sorted(
        filter(telling, results), key=lambda x: (not rows[x].checked, results[x]["seconds"])
    )
    spent = np.cumsum([results[name]["seconds"] for name in names])
    return [rows[name] for name, total in zip(names, spent, strict=True) if total <= HOUR]


def check(rows: dict[str, Row], chosen: list[Row], results: dict[str, Record]) -> list[str]:
    """Return the names of the rows that fall below their floors, or get a learning warning."""
    failed = []
    with tempfile.TemporaryDirectory() as folder:
        for row in chosen:
            run, _ = Bench(rows, Path(folder)).trained(row, f"seed={CHECKING_SEED}")
            score = np.mean(by_seed(run.result)[row.metric])
            least = results[row.name]["floor"]
            print(f"{row.name}: {row.metric} {score:.4g}, floor {least:.4g}", flush=True)
            if row.sign * (score - least) < 0 or diagnose(run):
                failed.append(row.name)
    return failed


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("rows", nargs="*")
    parser.add_argument("--page", action="store_true")
    parser.add_argument("--check", action="store_true")
    parser.add_argument("--folder", type=Path, default=Path("runs/results"))
    parser.add_argument("--root", type=Path, default=results_page.ROOT, help="to write to")
    parser.add_argument("--commit", help="the code's, if it is a copy that git does not know")
    options = parser.parse_args()
    rows = read_rows()
    results = read_results(options.root / results_page.RESULTS)
    if unknown := set(options.rows) - (results if options.check else rows).keys():
        parser.error(f"no such row: {', '.join(sorted(unknown))}")
    chosen = [rows[name] for name in options.rows]
    if options.check:
        failed = check(rows, chosen or to_check(rows, results), results)
        sys.exit(f"Below the floor, or warned: {', '.join(failed)}" if failed else 0)
    if not options.page:
        commit = options.commit or subprocess.getoutput("git describe --always --dirty")
        bench = Bench(rows, options.folder.absolute(), commit)
        for row in chosen or [row for row in rows.values() if not row.is_in(results)]:
            store(options.root, row.name, bench.measure(row))
    if options.root == results_page.ROOT:
        results_page.write(rows)


if __name__ == "__main__":
    main()
