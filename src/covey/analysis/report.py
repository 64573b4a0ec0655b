"""One self-contained page that compares runs."""

import itertools
import warnings
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from covey.analysis import statistics
from covey.analysis.comparison import Seed, read_seeds
from covey.analysis.latex import to_latex
from covey.analysis.loading import Sources, absent_runs, named_sources
from covey.analysis.metrics import Comparison, comparisons, method_names
from covey.analysis.naming import differing
from covey.analysis.normalising import normalise
from covey.analysis.page import Curves, Improvement, curves_for_page, render
from covey.analysis.plot import curves, drawable
from covey.analysis.provenance import earlier_totals
from covey.analysis.table_files import to_csv, to_marl_eval
from covey.analysis.tables import ScoreTable, overall, table_of, with_absent
from covey.core.errors import EnvError, InputError, UntrustedError
from covey.core.outputs import output_path, write
from covey.deploy.video import record, to_gif
from covey.runs.run import Run
from covey.training.diagnosis import diagnose

EPISODE_STEPS, MOST_EPISODES = 200, 6
MOST_PAIRED = 6
"""More methods than this are each compared with the best, and not all with each other."""

Progress = Callable[[str], None]


def report(
    runs: Sources,
    out: str | Path = "report.html",
    *,
    metric: str | None = None,
    mode: str | None = None,
    episodes: bool = True,
    trust: bool = False,
    progress: Progress = lambda text: None,
) -> list[Path]:
    """Write the page and, beside it, its table as CSV and LaTeX, and marl-eval's JSON.

    Args:
        metric: The metric of the evaluations to compare. By default, each run's own objective.
        mode: "max" if more of `metric` is better, or "min" if less is. It is needed to rank
            methods by a metric that is neither one of covey's nor the runs' `eval.metric`.
        episodes: Show an episode of each method, up to six, where the environment can be drawn.
        progress: Is told, in a line of text, what is being done.
    """
    path = output_path(out, ".html", ".htm")
    sources = named_sources(runs)
    progress("Reading the runs")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        seeds = read_seeds(sources, trust)
        compared = comparisons(seeds, metric, mode)
        for key in {comparison.metric.key for comparison in compared}:
            if not key.startswith("eval/"):
                raise InputError(
                    f"--metric: a report compares a metric of the evaluations, not '{key}'."
                )
        drawn = drawable(compared)
        if metric is not None:
            compared = _measuring(compared)
        absent = absent_runs(sources, (seed.run for seed in seeds))
        tables = with_absent([table_of(comparison) for comparison in compared], absent)
        summary = _overall(compared, tables)
    notes = [*(str(warning.message) for warning in caught), *_notes(compared)]
    notes = list(dict.fromkeys(notes))
    for note in notes:
        warnings.warn(note, stacklevel=2)

    titles = {seed.run: f"{seed.method} on {seed.environment}" for seed in seeds}
    films, unfilmed = _episodes(compared, tables, progress) if episodes else ({}, {})
    page = render(
        notes=notes,
        tables=tables,
        summary=summary,
        chances=_chances(tables),
        findings={run: found for run in titles if (found := diagnose(run))},
        curves=_curves(drawn, progress),
        films=films,
        unfilmed=unfilmed,
        runs=titles,
        settings=_differing_settings(seeds),
    )
    beside = {
        "table.csv": to_csv([*tables, *summary]),
        "table.tex": to_latex(tables, notes),
        "marl-eval.json": to_marl_eval(compared),
    }
    others = (write(path.with_name(f"{path.stem}-{name}"), text) for name, text in beside.items())
    return [write(path, page), *others]


def _measuring(compared: list[Comparison]) -> list[Comparison]:
    """Leave out the methods that finished without ever measuring the metric."""
    kept = []
    for comparison in compared:
        key = comparison.metric.key
        methods = {
            method: seeds
            for method, seeds in comparison.methods.items()
            if any(seed.run.result is None or seed.series(key).size for seed in seeds)
        }
        if methods:
            kept.append(comparison._replace(methods=methods))
    return kept


def _notes(compared: list[Comparison]) -> Iterator[str]:
    """Yield what a reader needs to know before trusting the table."""
    for comparison in compared:
        title = comparison.title
        metric = comparison.metric
        if title != comparison.task:
            yield (
                f"On {comparison.task}, the runs differ in their objective, or in whom it was "
                "scored with, so they are shown apart. To compare them, give a --metric that they "
                "share."
            )
        if metric.learning_rivals:
            yield (
                f"On {title}, {metric.name} is earned against each run's own rivals, so no method "
                "is ranked by it. Without --metric, all meet the same opponent."
            )
        elif not metric.sign and len(comparison.methods) > 1:
            yield f"To rank methods by {metric.name}, give --mode max or --mode min."
        steps = {}
        for method, seeds in comparison.methods.items():
            for run in dict.fromkeys(seed.run for seed in seeds):
                yield from _notes_on_run(run, method)
                if run.result:
                    steps[method] = run.experiment.total_steps
        if len(set(steps.values())) > 1:
            each = ", ".join(f"{method} {count:,}" for method, count in steps.items())
            yield f"On {title}, the methods trained for unequal steps: {each}."


def _notes_on_run(run: Run, method: str) -> Iterator[str]:
    if run.result is None:
        yield f"Not finished, so left out of the scores: {method} ({run.status}), in {run.path}."
    if totals := earlier_totals(run):
        yield (
            f"{run.path} began with total_steps={totals[0]}, and was resumed with "
            f"{run.experiment.total_steps}. So its schedules were not those of a run that had "
            "that total from the start."
        )


def _overall(compared: list[Comparison], tables: list[ScoreTable]) -> list[ScoreTable]:
    """Return the table over all tasks, if two or more were run by every method that has a score."""
    ranked = {table.title: table for table in tables if table.metric.ranks and table.scores}
    if len({table.task for table in ranked.values()}) < 2:
        return []
    methods = {method for table in ranked.values() for method in table.scores}
    shared = {title: table for title, table in ranked.items() if methods <= table.rows.keys()}
    normalised = {}
    for comparison in compared:
        table = shared.get(comparison.title)
        if table and (scores := normalise(comparison, table.scores)):
            normalised[table.title] = scores
    left_out = {
        "Not run by every method": [title for title in ranked if title not in shared],
        "Without a scale": [title for title in shared if title not in normalised],
    }
    for reason, titles in left_out.items():
        if titles:
            warnings.warn(
                f"{reason}, so not in the scores over all tasks: {'; '.join(titles)}.", stacklevel=1
            )
    if len(normalised) < 2:
        return []
    summary = overall(tables, normalised)
    if any(len(set(map(len, row.scores))) > 1 for row in summary.rows.values()):
        warnings.warn("In the overall IQM, tasks with more seeds weigh more.", stacklevel=1)
    return [summary]


def _chances(tables: list[ScoreTable]) -> list[Improvement]:
    """Return each method's probability of improvement on another, over the tasks that both ran."""
    tables = [table for table in tables if table.metric.ranks]
    methods = list(dict.fromkeys(method for table in tables for method in table.scores))
    if len(methods) <= MOST_PAIRED:
        pairs = list(itertools.combinations(methods, 2))
    else:
        best, *others = _ranked(tables)
        pairs = [(best, other) for other in others]
    chances = []
    for pair in pairs:
        shared = [table for table in tables if set(pair) <= table.rows.keys()]
        scored = [table for table in shared if set(pair) <= table.scores.keys()]
        if scored:
            ours, theirs = ([x.metric.sign * x.scores[method] for x in scored] for method in pair)
            estimate = statistics.probability_of_improvement(ours, theirs)
            partial = any(table.rows[method].missing for table in shared for method in pair)
            chances.append(Improvement(*pair, len(scored), estimate, partial))
    return chances


def _ranked(tables: list[ScoreTable]) -> list[str]:
    """Return the methods that have scores, best first by their mean place among a task's."""
    places: dict[str, list[float]] = {}
    for table in tables:
        means = {method: table.metric.sign * x.mean() for method, x in table.scores.items()}
        for place, method in enumerate(sorted(means, key=lambda method: -means[method])):
            places.setdefault(method, []).append((place + 0.5) / len(means))
    return sorted(places, key=lambda method: np.mean(places[method]))


def _curves(drawn: list[Comparison], progress: Progress) -> list[Curves]:
    methods = method_names(drawn)
    shown = []
    for comparison in _counted(drawn, "Drawing task", progress):
        charts = {x: curves([comparison], x, methods=methods) for x in ("steps", "time")}
        shown.append(curves_for_page(comparison, charts))
    return shown


def _differing_settings(seeds: list[Seed]) -> dict[Run, dict[str, str]]:
    settings = {seed.run: seed.settings for seed in seeds}
    names = differing(list(settings.values()))
    return {run: {k: own[k] for k in names if k in own} for run, own in settings.items()}


def _episodes(
    compared: list[Comparison], tables: list[ScoreTable], progress: Progress
) -> tuple[dict[str, bytes], dict[str, list[str]]]:
    """Film methods' first seeds. Return GIFs by caption, and the other captions by the reason."""
    places: dict[Run, tuple[int, Seed]] = {}
    for comparison, table in zip(compared, tables, strict=False):
        for place, method in enumerate(_ranked([table])):
            seed = next(x for x in comparison.methods[method] if x.status == "finished")
            places.setdefault(seed.run, (place, seed))
    chosen = sorted(places.values(), key=lambda pair: pair[0])[:MOST_EPISODES]
    films = {}
    unfilmed: dict[str, list[str]] = {}
    for _, seed in _counted(chosen, "Filming episode", progress):
        caption = f"{seed.method} on {seed.environment}"
        try:
            films[caption] = to_gif(record(seed.run, seed=seed.number, steps=EPISODE_STEPS))
        except (InputError, EnvError) as error:
            unfilmed.setdefault(str(error), []).append(caption)
            if isinstance(error, UntrustedError):
                warnings.warn(f"An episode is left out. {error}", stacklevel=1)
    return films, unfilmed


def _counted(items: Sequence[Any], doing: str, progress: Progress) -> Iterator[Any]:
    for number, item in enumerate(items, 1):
        progress(f"{doing} {number} of {len(items)}")
        yield item
