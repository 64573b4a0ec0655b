"""Searching for settings with Optuna (Akiba et al. 2019). Each trial is an ordinary run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from covey.config.loading import Recipe
from covey.config.space import parse_space
from covey.core.errors import InputError, reporting_disk_errors, suggest
from covey.core.plugins import import_extra
from covey.core.settings import JsonDict
from covey.envs.protocol import Env
from covey.experiments.queue import RunQueue
from covey.experiments.search import SEARCH_METHODS, Search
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

    Repeating the call resumes the sweep. If several processes make the same call, they share the
    trials.

    Args:
        overrides: Fixed settings, choices and ranges: `["seeds=3", "algo.gamma=.9,.99"]`.
        space: More choices and ranges, or a YAML file of them: `{"algo.lr": "log:1e-4..1e-2"}`.
        trials: The number of trials in the whole sweep. By default it is 20, or the whole grid.
        search: "bayesian", "random" or "grid".
        prune: Stop a trial that scores worse than the median finished trial did at the same point.
        storage: A database URL for Optuna's state. By default, that is kept in a file in `out`.

    Returns:
        A dictionary. "trials" lists the trials, best first, each with its "settings", "status",
        "path", its seeds' "scores" and their mean, "score". "metric" is the name of the objective.
        "best" is the path of best.yaml, or None if no trial has finished.
    """
    if search.lower() not in SEARCH_METHODS:
        raise InputError(f"--search: there is no '{search}'. {suggest(search, SEARCH_METHODS)}")
    if trials is not None and trials < 1:
        raise InputError(f"--trials: should be 1 or more, not {trials}.")
    import_extra("optuna", "sweep", "A sweep")
    storage_module = import_extra("covey.experiments.storage", "sweep", "A sweep")
    from covey.experiments.trials import SweepTrials  # This module needs the extra too.

    monitor = monitor or Monitor()
    folder = Path(out).expanduser()
    fixed, searched = parse_space(overrides, space)
    with storage_module.reporting_database_errors(), reporting_disk_errors(folder):
        queue = RunQueue(folder, "sweep", env)
        sweep_search = Search(experiment, fixed, searched, search.lower(), env, queue)
        queue.open()
        with queue.lock:
            sweep_trials = SweepTrials(sweep_search, queue, storage, prune)
        queue.work(sweep_trials.jobs(trials, monitor), sweep_trials.record, monitor.should_stop)
        with queue.lock:
            return sweep_trials.summarise()
