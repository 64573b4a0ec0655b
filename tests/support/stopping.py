"""Stopping a run, and comparing run folders."""

import covey
from covey.runs.folder import RunFolder


class StopAt(covey.Monitor):
    def __init__(self, steps):
        self.limit, self.steps = steps, 0

    def progressed(self, steps, rows):
        self.steps = steps

    def should_stop(self):
        return self.steps >= self.limit


def contents(path):
    """All that a run has learned and logged."""
    files = sorted([*path.glob("policies/*/*"), path / "metrics.jsonl"])
    saved = RunFolder(path).checkpoints.load_newest()
    del saved["seconds"]
    return [file.read_bytes() for file in files], {k: v.tobytes() for k, v in saved.items()}
