"""One self-contained page that compares runs."""

import base64
import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covey.core.errors import EnvError, InputError, UntrustedError
from covey.runs.run import Run
from covey.studies import statistics, tables
from covey.studies.chart import draw
from covey.studies.comparison import Tasks, compare, find_metric, method_names, with_metric
from covey.studies.curve import curves
from covey.studies.finding import Sources
from covey.studies.latex import to_latex
from covey.studies.naming import as_text, differing
from covey.studies.outputs import encode, output_path, write
from covey.studies.statistics import Estimate, SeedScores
from covey.studies.video import record, to_gif
from covey.training.diagnosis import Finding, diagnose

OVERALL = "all tasks, normalised"
EPISODE_STEPS, MOST_EPISODES = 200, 6
MOST_PAIRED = 6
"""More methods than this are each compared with the best, and not all with each other."""

Progress = Callable[[str], None]


def report(
    runs: Sources,
    out: str | Path = "report.html",
    *,
    metric: str = "return",
    episodes: bool = True,
    trust: bool = False,
    progress: Progress = lambda text: None,
) -> list[Path]:
    """Write the page and, beside it, its table as CSV and LaTeX, and marl-eval's JSON.

    Args:
        metric: The metric of the evaluations to compare. `eval.mode` says if less is better.
        episodes: Show an episode of each method, up to six, where the environment can be drawn.
        progress: Is told, in a line of text, what is being done.
    """
    path = output_path(out, ".html", ".htm")
    progress("Reading the runs")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        tasks = compare(runs, trust)
        drawn = with_metric(tasks, key := find_metric(tasks, metric))
    if not key.startswith("eval/"):
        raise InputError(f"--metric: a report compares a metric of the evaluations, not '{key}'.")
    scored, left_out = _scored(drawn, key)
    shared, caveats = _shared_scores(scored, key)
    notes = [*(str(warning.message) for warning in caught), *left_out, *caveats]
    notes += tables.unequal_budgets(scored)
    for note in notes:
        warnings.warn(note, stacklevel=2)

    rows = [
        tables.row(task, method, [tables.scores(seeds, key)])
        for task, methods in _counted(list(scored.items()), "Scoring task", progress)
        for method, seeds in methods.items()
    ]
    rows += [tables.row(OVERALL, *method) for method in shared.items() if len(method[1]) > 1]
    page = _fill(
        metric=key.removeprefix("eval/"),
        notes=notes,
        overall=OVERALL,
        findings=_findings(tasks),
        curves=_curves(drawn, key, progress),
        tables={task: _bars(list(own)) for task, own in itertools.groupby(rows, lambda r: r.task)},
        chances=_chances(scored, key),
        episodes=_episodes(scored, key, progress) if episodes else [],
        **_settings(tasks),
    )
    beside = {
        "table.csv": tables.to_csv(rows),
        "table.tex": to_latex(scored, key),
        "marl-eval.json": tables.to_marl_eval(scored),
    }
    others = (write(path.with_name(f"{path.stem}-{name}"), text) for name, text in beside.items())
    return [write(path, page), *others]


def _scored(tasks: Tasks, key: str) -> tuple[Tasks, list[str]]:
    """The methods that have a final score, and what the reader should know about the rest."""
    scored: Tasks = {}
    notes = []
    for task, methods in tasks.items():
        for method, seeds in methods.items():
            if seeds[0].run.result is None:
                paths = ", ".join(dict.fromkeys(str(seed.run.path) for seed in seeds))
                notes.append(f"Not finished, so left out of the scores: {method}, in {paths}.")
            elif not np.isfinite(tables.scores(seeds, key)).all():
                notes.append(f"{method} on {task} has no finite score, and so no row.")
            else:
                scored.setdefault(task, {})[method] = seeds
    return scored, notes


def _shared_scores(tasks: Tasks, key: str) -> tuple[dict[str, list[SeedScores]], list[str]]:
    """Each method's normalised scores on the tasks that all methods ran, and any caveats."""
    methods = method_names(tasks)
    complete = {t: tables.normalised(p, key) for t, p in tasks.items() if len(p) == len(methods)}
    shared = {method: [task[method] for task in complete.values()] for method in methods}
    notes = []
    if partial := [task for task in tasks if task not in complete]:
        notes.append(
            f"Not run by every method, so not in the scores over all tasks: {', '.join(partial)}."
        )
    if any(len(set(map(len, strata))) > 1 for strata in shared.values()):
        notes.append("In the overall IQM, tasks with more seeds weigh more.")
    counts = {len(seeds) for pools in tasks.values() for seeds in pools.values()}
    if 1 in counts:
        notes.append("One seed gives no interval.")
    if counts & {2, 3, 4}:
        notes.append("Fewer than five seeds give an interval that is too narrow.")
    return shared if complete else {}, notes


def _chances(tasks: Tasks, key: str) -> list[tuple[str, str, int, Estimate]]:
    """For two methods: how many tasks both ran, and the first's probability of improvement."""
    chances, methods = [], method_names(tasks)
    if len(methods) <= MOST_PAIRED:
        pairs = list(itertools.combinations(methods, 2))
    else:
        best, *others = _ranked(tasks, key)
        pairs = [(best, other) for other in others]
    for pair in pairs:
        if both := [pools for pools in tasks.values() if set(pair) <= pools.keys()]:
            signed = [(-1 if tables.less_is_better(pools, key) else 1, pools) for pools in both]
            scores = (
                [sign * tables.scores(x[method], key) for sign, x in signed] for method in pair
            )
            chances.append((*pair, len(both), statistics.probability_of_improvement(*scores)))
    return chances


def _ranked(tasks: Tasks, key: str) -> list[str]:
    """The methods, best first by their mean normalised scores."""
    each = [tables.normalised(pools, key) for pools in tasks.values()]
    return sorted(
        method_names(tasks), key=lambda m: -np.mean([x[m].mean() for x in each if m in x])
    )


def _findings(tasks: Tasks) -> dict[Run, list[Finding]]:
    """What each run warned of as it trained."""
    return {run: found for run in _runs(tasks) if (found := diagnose(run))}


def _curves(tasks: Tasks, key: str, progress: Progress) -> list[bytes]:
    """A picture for each task and axis, so that they can be stacked on a narrow screen."""
    methods = method_names(tasks)
    return [
        encode(draw(curves({task: pools}, key, x, methods=methods)), ".png")
        for task, pools in _counted(list(tasks.items()), "Drawing task", progress)
        for x in ("steps", "time")
    ]


def _bars(rows: list[tables.Row]) -> dict[str, Any]:
    """One task's rows, and the range of the axis that their intervals are drawn on."""
    ends = [end for row in rows for end in row.iqm if end is not None]
    return {"rows": rows, "low": min(ends), "span": max(ends) - min(ends) or 1}


def _runs(tasks: Tasks) -> dict[Run, str]:
    return {
        seed.run: f"{method} on {task}"
        for task, methods in tasks.items()
        for method, seeds in methods.items()
        for seed in seeds
    }


def _settings(tasks: Tasks) -> dict[str, Any]:
    """Each run's title, and its values of the settings in which the runs differ."""
    titles = _runs(tasks)
    own = {run: as_text(run.experiment) for run in titles}
    names = differing(list(own.values()))
    settings = {run: {k: x[k] for k in names if k in x} for run, x in own.items()}
    return {"runs": titles, "settings": settings}


def _episodes(tasks: Tasks, key: str, progress: Progress) -> list[tuple[str, bytes | None]]:
    """A caption and a GIF of a method's first seed; or the reason why there is none."""
    places = [
        (rank, f"{method} on {task}", pools[method][0])
        for task, pools in tasks.items()
        for rank, method in enumerate(_ranked({task: pools}, key))
    ]
    chosen = sorted(places, key=lambda place: place[0])[:MOST_EPISODES]
    shown: list[tuple[str, bytes | None]] = []
    for _, caption, seed in _counted(chosen, "Filming episode", progress):
        try:
            shown.append((caption, to_gif(record(seed.run, seed=seed.number, steps=EPISODE_STEPS))))
        except (InputError, EnvError) as error:
            shown.append((f"{caption}: {error}", None))
            if isinstance(error, UntrustedError):
                warnings.warn(f"An episode is left out. {error}", stacklevel=1)
    return shown


def _counted(items: Sequence[Any], doing: str, progress: Progress) -> Iterator[Any]:
    for number, item in enumerate(items, 1):
        progress(f"{doing} {number} of {len(items)}")
        yield item


def _fill(**content: Any) -> str:
    import jinja2

    loader = jinja2.FileSystemLoader(Path(__file__).parent)
    pages = jinja2.Environment(loader=loader, autoescape=True, undefined=jinja2.StrictUndefined)
    pages.filters |= {"show": tables.show, "base64": lambda data: base64.b64encode(data).decode()}
    return pages.get_template("report.html").render(content)
