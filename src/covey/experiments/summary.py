"""The result of a study or a sweep, as text for a terminal."""

import shlex
from pathlib import Path
from statistics import fmean

import numpy as np

from covey.analysis import statistics
from covey.core import digits
from covey.core.settings import JsonDict


def describe_study(found: JsonDict) -> str:
    """A run has a line for each of its objectives. It is named, unless all runs share it."""
    rows = [(found["metric"] or "score", "run")]
    for run in found["runs"]:
        why = f"  ({run['error'].strip().splitlines()[-1]})" if run["error"] else ""
        if not run["scores"]:
            rows.append((run["status"], f"{run['path']}{why}"))
        for name, scores in run["scores"].items():
            objective = "" if found["metric"] else f"  {name}"
            rows.append((_with_interval(scores), f"{run['path']}{objective}{why}"))
    lines = _aligned(rows)
    if found["report"]:
        lines += ["", found["report"], found["table"]]
    elif any(run["status"] == "running" for run in found["runs"]):
        lines += ["", "Other workers are still training. The last will write the report."]
    return "\n".join(lines)


def describe_sweep(found: JsonDict) -> str:
    rows = []
    for trial in found["trials"]:
        score = trial["status"]
        if trial["score"] is not None:
            score = _with_interval(trial["scores"] or [trial["score"]])
        settings = " ".join(
            f"{key}={value:.4g}" if isinstance(value, float) else f"{key}={value}"
            for key, value in trial["settings"].items()
        )
        rows.append((score, f"{Path(trial['path']).name:10} {settings}"))
    lines = _aligned(rows)
    if found["best"]:
        lines += ["", f"Train the best with: covey train {shlex.quote(found['best'])}"]
    return "\n".join(lines)


def _with_interval(scores: list[float]) -> str:
    if len(scores) < 2:
        return digits.plain(scores[0])
    return digits.plus_minus(fmean(scores), statistics.reach(np.array(scores)))


def _aligned(rows: list[tuple[str, str]]) -> list[str]:
    width = max((len(score) for score, _ in rows), default=0)
    return [f"{score:>{width}}  {rest}" for score, rest in rows]
