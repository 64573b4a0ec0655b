"""The presets' measured scores, which `benchmarks/presets.py` keeps in results.json."""

import json
from pathlib import Path
from statistics import fmean

from covey.core.settings import JsonDict

RESULTS = Path(__file__).with_name("results.json")


def read_results(path: Path = RESULTS) -> dict[str, JsonDict]:
    """Return the record of each measured preset, by the preset's name."""
    return json.loads(path.read_bytes())


def describe_result(record: JsonDict | None) -> str:
    """Describe a preset's mean score, beside the score of random play."""
    if record is None:
        return "not measured"
    metric = record["metric"]
    score = round(fmean(record["scores"][metric]), 2)
    random = round(fmean(record["random"][metric]), 2)
    return f"{metric} {score:.4g} (random play {random:.4g})"
