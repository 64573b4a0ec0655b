"""The presets' measured scores, which `benchmarks/presets.py` keeps in results.json."""

import json
from pathlib import Path
from statistics import fmean

from covey.core.settings import JsonDict

RESULTS = Path(__file__).with_name("results.json")


def read_results(path: Path = RESULTS) -> dict[str, JsonDict]:
    return json.loads(path.read_bytes())


def describe_result(record: JsonDict | None) -> str:
    if record is None:
        return "not measured"
    metric = record["metric"]
    score, random = (round(fmean(record[key][metric]), 2) for key in ("scores", "random"))
    return f"{metric} {score:.4g} (random play {random:.4g})"
