"""The result of a study or a sweep, as text for a terminal."""

import shlex
from pathlib import Path
from statistics import fmean

import numpy as np

from covey.analysis import statistics
from covey.core import digits
from covey.core.settings import JsonDict


def describe_study(result: JsonDict) -> str:
    """Return a line for each objective of each run. An objective that all share is the heading."""
    rows = [(result["metric"] or "score", "run")]
    for run in result["runs"]:
        error = ""
        if run["error"]:
            last_line = run["error"].strip().splitlines()[-1]
            error = f"  ({last_line})"
        if not run["scores"]:
            rows.append((run["status"], f"{run['path']}{error}"))
        for name, scores in run["scores"].items():
            objective = "" if result["metric"] else f"  {name}"
            rows.append((_mean_with_margin(scores), f"{run['path']}{objective}{error}"))

    lines = _align_scores(rows)
    if result["report"]:
        lines += ["", result["report"], result["table"]]
    elif any(run["status"] == "running" for run in result["runs"]):
        lines += ["", "Other workers are still training. The last to finish will write the report."]
    return "\n".join(lines)


def describe_sweep(result: JsonDict) -> str:
    """Return a line for each trial, with its score or else its status, and its settings."""
    rows = []
    for trial in result["trials"]:
        if trial["score"] is None:
            score = trial["status"]
        else:
            score = _mean_with_margin(trial["scores"] or [trial["score"]])
        settings = " ".join(
            f"{name}={value:.4g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in trial["settings"].items()
        )
        rows.append((score, f"{Path(trial['path']).name:10} {settings}"))

    lines = _align_scores(rows)
    if result["best"]:
        lines += ["", f"Train the best with: covey train {shlex.quote(result['best'])}"]
    return "\n".join(lines)


def _mean_with_margin(scores: list[float]) -> str:
    if len(scores) < 2:
        return digits.format_number(scores[0])
    return digits.format_plus_minus(fmean(scores), statistics.margin_of_error(np.array(scores)))


def _align_scores(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(score) for score, _ in rows), default=0)
    return [f"{score:>{width}}  {description}" for score, description in rows]
