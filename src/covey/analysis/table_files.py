"""Final scores in the formats that other tools read: CSV, and marl-eval's JSON."""

import csv
import io
import json
from typing import Any

from covey.analysis.comparison import Seed
from covey.analysis.metrics import Comparison
from covey.analysis.tables import ScoreTable
from covey.core.settings import JsonDict
from covey.runs.run import Run

_COLUMNS = "task,method,seeds,mean,mean_low,mean_high,iqm,iqm_low,iqm_high,tasks,metric,with,remark"


def to_csv(tables: list[ScoreTable]) -> str:
    file = io.StringIO()
    file.write(f"{_COLUMNS}\r\n")
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for table in tables:
        for row in table.rows.values():
            seeds = min(map(len, row.scores), default=0)
            figures = [seeds, *row.mean, *row.iqm, len(row.scores)]
            before = map(_as_text, [table.task, row.method])
            after = map(_as_text, [table.metric.name, table.metric.others, row.remark])
            writer.writerow([*before, *figures, *after])
    return file.getvalue()


def to_marl_eval(compared: list[Comparison]) -> str:
    """Suite, task, method, seed, evaluation: the nesting that marl-eval (Gorsane et al.) reads."""
    suites: dict[str, Any] = {}
    for comparison in compared:
        finished = {
            method: [seed for seed in seeds if seed.status == "finished"]
            for method, seeds in comparison.methods.items()
        }
        kept = [_kept_names(seed) for seeds in finished.values() for seed in seeds]
        for method, seeds in finished.items():
            if not seeds:
                continue
            names = sorted(set.intersection(*kept))
            suite, colon, _ = seeds[0].run.experiment.env.id.lower().partition(":")
            tasks = suites.setdefault(suite if colon else "covey", {})
            steps = _shared_steps(seeds)
            runs = {
                f"run_{i}": _evaluations(seed, names, steps[seed.run])
                for i, seed in enumerate(seeds)
            }
            tasks.setdefault(comparison.title, {})[method] = runs
    return json.dumps(suites, indent=1) + "\n"


def _as_text(name: str) -> str:
    """A spreadsheet would take some names for formulas."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name


def _evaluated(seed: Seed) -> list[JsonDict]:
    return [row for row in seed.rows if "eval/return" in row and row["step"]]


def _kept_names(seed: Seed) -> set[str]:
    """The scores that the best policy has, and every evaluation too."""
    rows = _evaluated(seed)
    return {name for name in seed.scores(best=True) if all(f"eval/{name}" in x for x in rows)}


def _shared_steps(seeds: list[Seed]) -> dict[Run, set[int]]:
    """Return the steps at which all of a run's seeds were evaluated. marl-eval needs them alike."""
    shared: dict[Run, set[int]] = {}
    for seed in seeds:
        steps = {row["step"] for row in _evaluated(seed)}
        shared[seed.run] = shared.get(seed.run, steps) & steps
    return shared


def _evaluations(seed: Seed, names: list[str], steps: set[int]) -> JsonDict:
    rows = [row for row in _evaluated(seed) if row["step"] in steps]
    absolute = {name: [seed.scores(best=True)[name]] for name in names}
    return {
        f"step_{i}": {"step_count": row["step"]} | {k: [row[f"eval/{k}"]] for k in names}
        for i, row in enumerate(rows, 1)
    } | {"absolute_metrics": absolute}
