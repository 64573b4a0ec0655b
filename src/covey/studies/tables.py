"""The scores of finished runs, and the formats that other tools read them in."""

import csv
import io
import json
import math
from typing import Any, NamedTuple

import numpy as np

from covey.core.settings import JsonDict
from covey.studies import statistics
from covey.studies.comparison import Seed, Tasks
from covey.studies.statistics import Estimate, SeedScores


class Row(NamedTuple):
    task: str
    method: str
    seeds: int
    mean: Estimate
    iqm: Estimate


def score(seed: Seed, key: str) -> float:
    """A seed's final score: from the long evaluation if that has it, or else the last logged."""
    logged = seed.series(key)[1]
    return seed.scores().get(key.removeprefix("eval/"), logged[-1] if logged.size else math.nan)


def scores(seeds: list[Seed], key: str) -> SeedScores:
    return np.array([score(seed, key) for seed in seeds])


def less_is_better(methods: dict[str, list[Seed]], key: str) -> bool:
    """Whether a run was trained to lower this metric."""
    settings = (seed.run.experiment.eval for seeds in methods.values() for seed in seeds)
    return any(x.mode == "min" and key.endswith(f"/{x.metric}") for x in settings)


def normalised(methods: dict[str, list[Seed]], key: str) -> dict[str, SeedScores]:
    """One task's scores, from 0 at any seed's worst evaluation after step 0 to 1 at the best."""
    finals = {method: scores(seeds, key) for method, seeds in methods.items()}
    series = (seed.series(key) for seeds in methods.values() for seed in seeds)
    logged = (values[steps > 0] for steps, values in series)
    every = np.concatenate([*finals.values(), *logged])
    low, high = np.nanmin(every), np.nanmax(every)
    low, high = (high, low) if less_is_better(methods, key) else (low, high)
    return {method: (final - low) / (high - low or 1) for method, final in finals.items()}


def row(task: str, method: str, strata: list[SeedScores]) -> Row:
    return Row(
        task,
        method,
        sum(map(len, strata)),
        statistics.mean(*strata),
        statistics.interquartile_mean(strata),
    )


def show(estimate: Estimate) -> str:
    """Four significant digits of the largest figure, and as many decimals in the others."""
    figures = [figure for figure in estimate if figure is not None]
    decimals = max(0, 3 - math.floor(math.log10(max(map(abs, figures)) or 1)))
    value, *ends = (f"{figure:.{decimals}f}" for figure in figures)
    return f"{value} [{', '.join(ends)}]" if ends else value


def to_csv(rows: list[Row]) -> str:
    def text(name: str) -> str:
        """A spreadsheet would take some names for formulas."""
        return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name

    file = io.StringIO()
    file.write("task,method,seeds,mean,mean_low,mean_high,iqm,iqm_low,iqm_high\r\n")
    csv.writer(file, quoting=csv.QUOTE_NONNUMERIC).writerows(
        (text(r.task), text(r.method), r.seeds, *r.mean, *r.iqm) for r in rows
    )
    return file.getvalue()


def to_marl_eval(tasks: Tasks) -> str:
    """Suite, task, method, seed, evaluation: the nesting that marl-eval (Gorsane et al.) reads."""
    suites: dict[str, Any] = {}
    for task, methods in tasks.items():
        kept = [set(seed.scores(best=True)) for seeds in methods.values() for seed in seeds]
        names = sorted(set.intersection(*kept))
        for method, seeds in methods.items():
            suite, colon, _ = seeds[0].run.experiment.env.id.lower().partition(":")
            place = suites.setdefault(suite if colon else "covey", {}).setdefault(task, {})
            place[method] = {f"run_{i}": _evaluations(s, names) for i, s in enumerate(seeds)}
    return json.dumps(suites, indent=1) + "\n"


def _evaluations(seed: Seed, names: list[str]) -> JsonDict:
    absolute = {name: [seed.scores(best=True)[name]] for name in names}
    rows = (row for row in seed.rows if "eval/return" in row and row["step"])
    return {
        f"step_{i}": {"step_count": row["step"]} | {k: [row[f"eval/{k}"]] for k in absolute}
        for i, row in enumerate(rows, 1)
    } | {"absolute_metrics": absolute}


def unequal_budgets(tasks: Tasks) -> list[str]:
    """A note for each task on which the methods were not given equally many steps."""
    notes = []
    for task, methods in tasks.items():
        steps = {method: seeds[0].run.experiment.total_steps for method, seeds in methods.items()}
        if len({*steps.values()}) > 1:
            each = ", ".join(f"{method} {count:,}" for method, count in steps.items())
            notes.append(f"On {task}, the methods trained for unequal steps: {each}.")
    return notes
