"""Train covey in turns (see turns.py): time_covey.py PRESET [KEY=VALUE ...]"""

import sys
import tempfile
import time
from pathlib import Path

from turns import Turns

import covey


class TakingTurns(covey.Monitor):
    def __init__(self, turns: Turns) -> None:
        self.turns = turns
        self.began = time.perf_counter()
        self.going = True

    def started(self, path: Path, experiment: covey.Experiment, record: dict) -> None:
        algo = experiment.algo
        self.seeds = experiment.seeds
        self.warm = getattr(algo, "warmup_steps", 0) + algo.rollout_size

    def progressed(self, steps: int, rows: list) -> None:
        if steps == 0:
            self.turns.compile_seconds = time.perf_counter() - self.began
        elif steps >= self.warm:
            self.going = self.turns.tick(steps * self.seeds)

    def should_stop(self) -> bool:
        return not self.going


if __name__ == "__main__":
    covey.use_all_cores()
    turns = Turns()
    with tempfile.TemporaryDirectory() as folder:
        # The peers write no checkpoints. The one at the end still counts towards peak memory.
        overrides = [*sys.argv[2:], "log.checkpoint_seconds=1e9"]
        covey.train(sys.argv[1], overrides, out=folder, monitor=TakingTurns(turns))
    turns.leave()
