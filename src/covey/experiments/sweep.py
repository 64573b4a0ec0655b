"""Searching for settings with Optuna (Akiba et al. 2019). Each trial is an ordinary run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.config.loading import Recipe
from covey.config.space import parse_space
from covey.core.errors import InputError, storing, suggest
from covey.core.plugins import import_extra
from covey.core.settings import JsonDict
from covey.envs.protocol import Env
from covey.experiments.queue import RunQueue
from covey.experiments.search import SEARCHES, Search
from covey.training.monitor import Monitor


def sweep(
    experiment: Recipe,
    overrides: Sequence[str] = (),
    /,
    *,
    out: str | Path,
    space: Mapping[str, Any] | str | Path | None = None,
    trials: int | None = None,
    search: str = "bayesian",
    prune: bool = True,
    storage: str | None = None,
    env: Env | None = None,
    monitor: Monitor | None = None,
) -> JsonDict:
    """Search for the settings with the best `eval.metric`, and write them to OUT/best.yaml.

    The same call resumes the sweep; made in several processes, it shares the trials among them.

    Args:
        overrides: Fixed settings, choices and ranges: `["seeds=3", "algo.gamma=.9,.99"]`.
        space: More choices and ranges, or a YAML file of them: `{"algo.lr": "log:1e-4..1e-2"}`.
        trials: How many the whole sweep is to have. By default 20, or all of a grid.
        search: "bayesian", "random" or "grid".
        prune: Stop a trial that is below the median of the finished ones at the same point.
        storage: A database URL. By default the study is a file in `out`.

    Returns:
        "trials", best first, each with its "settings", "status", "score", each seed's "scores" and
        its "path"; the "metric" that is scored; and "best", the path of best.yaml, or None if no
        trial has finished.
    """
    if search.lower() not in SEARCHES:
        raise InputError(f"--search: there is no '{search}'. {suggest(search, SEARCHES)}")
    if trials is not None and trials < 1:
        raise InputError(f"--trials: should be 1 or more, not {trials}.")
    import_extra("optuna", "sweep", "A sweep")
    storages = import_extra("covey.experiments.storage", "sweep", "A sweep")
    from covey.experiments.trials import SweepTrials  # It needs that extra.

    monitor = monitor or Monitor()
    folder = Path(out).expanduser()
    fixed, searched = parse_space(overrides, space)
    with storages.watching_database(), storing(folder):
        queue = RunQueue(folder, "sweep", env)
        settings = Search(experiment, fixed, searched, search.lower(), env, queue)
        queue.open()
        with queue.lock:
            proposer = SweepTrials(settings, queue, storage, prune)
        queue.work(proposer.jobs(trials, monitor), proposer.record, monitor.should_stop)
        with queue.lock:
            return proposer.summarise()
