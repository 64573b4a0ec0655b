"""The report: one self-contained page that compares runs."""

import itertools
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np

from covey.analysis import statistics
from covey.analysis.aggregates import aggregate_figures
from covey.analysis.loading import Sources, missing_runs, named_sources
from covey.analysis.metrics import Comparison, comparisons, method_names
from covey.analysis.naming import SettingsText, differing_names
from covey.analysis.page import Improvement, TaskCurves, draw_task_curves, render_page
from covey.analysis.plot import X_AXES, curves_chart, drawable
from covey.analysis.provenance import earlier_totals
from covey.analysis.seeds import SeedLog, read_seeds
from covey.analysis.table_files import to_csv, to_latex, to_marl_eval
from covey.analysis.tables import ScoreTable, overall_table, score_table, with_missing_runs
from covey.core.errors import EnvError, InputError, UntrustedError
from covey.core.outputs import encode, output_path, write
from covey.deploy.video import record, to_gif
from covey.runs.run import Run
from covey.training.diagnosis import diagnose

_MAX_EPISODES = 6
_MAX_EPISODE_STEPS = 200
_MAX_METHODS_FOR_ALL_PAIRS = 6
"""With more methods than this, each method is compared only with the best."""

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
    """Write the page and, beside it, its table as CSV, as LaTeX and as JSON for marl-eval.

    The figures that sum up several tasks, or several methods on one, are also written as PDFs.

    Args:
        metric: The evaluation metric to compare. By default, each run is scored by its objective.
        mode: "max" if more of `metric` is better, or "min" if less is. It is needed to rank
            methods by a metric that is neither one of covey's nor the runs' `eval.metric`.
        episodes: Show an episode of each method, up to six, if the environment can be rendered.
        progress: A function that is called with a line of text as each stage begins.

    Returns:
        The paths of the files, with the page first.
    """
    path = output_path(out, ".html", ".htm")
    sources = named_sources(runs)
    progress("Reading the runs")
    # The warnings are caught so that the page can show them too.
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        seeds = read_seeds(sources, trust)
        compared = comparisons(seeds, metric, mode)
        for comparison in compared:
            key = comparison.metric.key
            if not key.startswith("eval/"):
                raise InputError(
                    f"--metric: a report compares a metric of the evaluations, not '{key}'."
                )
        plotted = drawable(compared)
        if metric is not None:
            compared = _without_unmeasured(compared)
        missing = missing_runs(sources, (seed.run for seed in seeds))
        tables = with_missing_runs([score_table(comparison) for comparison in compared], missing)
        overall = overall_table(compared, tables)
    notes = [str(warning.message) for warning in caught]
    for comparison in compared:
        notes += _caveats(comparison)
    notes = list(dict.fromkeys(notes))
    for note in notes:
        warnings.warn(note, stacklevel=2)

    gifs: dict[str, bytes] = {}
    unrecorded: dict[str, list[str]] = {}
    if episodes:
        gifs, unrecorded = _record_episodes(_seeds_to_record(compared, tables), progress)
    run_titles = {seed.run: f"{seed.method} on {seed.environment}" for seed in seeds}
    diagnoses = {run: diagnose(run) for run in run_titles}
    overall_tables = [overall] if overall else []
    figures = []
    summary = overall or _only_ranking(tables)
    if summary and summary.scores:
        progress("Drawing the figures over all tasks")
        figures = aggregate_figures(summary, compared, method_names(plotted))
    page = render_page(
        figures=figures,
        notes=notes,
        tables=tables,
        overall_tables=overall_tables,
        improvements=_improvements(tables),
        diagnoses={run: findings for run, findings in diagnoses.items() if findings},
        curves=_draw_curves(plotted, progress),
        gifs=gifs,
        unrecorded=unrecorded,
        runs=run_titles,
        settings=_differing_settings(seeds),
    )
    other_files: dict[str, str | bytes] = {
        "table.csv": to_csv(tables + overall_tables),
        "table.tex": to_latex(tables, notes, overall),
        "marl-eval.json": to_marl_eval(compared),
    }
    other_files |= {f"{each.name}.pdf": encode(each.figure, ".pdf") for each in figures}
    paths = [write(path, page)]
    for name, content in other_files.items():
        paths.append(write(path.with_name(f"{path.stem}-{name}"), content))
    return paths


def _only_ranking(tables: list[ScoreTable]) -> ScoreTable | None:
    """Return the report's table, if it has just one and that one ranks several methods."""
    if len(tables) == 1 and tables[0].metric.can_rank and len(tables[0].scores) > 1:
        return tables[0]
    return None


def _without_unmeasured(compared: list[Comparison]) -> list[Comparison]:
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


def _caveats(comparison: Comparison) -> Iterator[str]:
    """Yield what a reader needs to know before trusting a comparison's table."""
    title = comparison.title
    metric = comparison.metric
    if title != comparison.task:
        yield (
            f"On {comparison.task}, the runs differ in their objective, or in the players that "
            "they were scored with, so they are shown apart. To compare them, give a --metric that "
            "they share."
        )
    if metric.against_learners:
        yield (
            f"On {title}, each run earned its {metric.name} against opponents that it trained "
            "itself, so no method is ranked by it. Without --metric, all runs are scored against "
            "the same opponent."
        )
    elif metric.sign == 0 and len(comparison.methods) > 1:
        yield f"To rank methods by {metric.name}, give --mode max or --mode min."

    total_steps = {}
    for method, seeds in comparison.methods.items():
        for run in dict.fromkeys(seed.run for seed in seeds):
            yield from _caveats_of_run(run, method)
            if run.result:
                total_steps[method] = run.experiment.total_steps
    if len(set(total_steps.values())) > 1:
        listed = ", ".join(f"{method} {steps:,}" for method, steps in total_steps.items())
        yield f"On {title}, the methods trained for unequal steps: {listed}."


def _caveats_of_run(run: Run, method: str) -> Iterator[str]:
    if run.result is None:
        yield (
            f"The scores leave out a run that has not finished: {method} ({run.status}), "
            f"in {run.path}."
        )
    elif run.result.get("finished_early"):
        yield f"A monitor finished {method} early, at step {run.result['steps']:,}, in {run.path}."
    if totals := earlier_totals(run):
        yield (
            f"{run.path} began with total_steps={totals[0]}, and was resumed with "
            f"{run.experiment.total_steps}. So its schedules were not those of a run that had "
            "that total from the start."
        )


def _improvements(tables: list[ScoreTable]) -> list[Improvement]:
    """Return each method's probability of improvement on another, over the tasks that both ran."""
    tables = [table for table in tables if table.metric.can_rank]
    methods = list(dict.fromkeys(method for table in tables for method in table.scores))
    if len(methods) <= _MAX_METHODS_FOR_ALL_PAIRS:
        pairs = list(itertools.combinations(methods, 2))
    else:
        best, *others = _rank_methods(tables)
        pairs = [(best, other) for other in others]

    improvements = []
    for x, y in pairs:
        both_ran = [table for table in tables if x in table.rows and y in table.rows]
        both_scored = [table for table in both_ran if x in table.scores and y in table.scores]
        if not both_scored:
            continue
        probability = statistics.probability_of_improvement(
            [table.signed_scores[x] for table in both_scored],
            [table.signed_scores[y] for table in both_scored],
        )
        lost_seeds = any(table.rows[x].missing or table.rows[y].missing for table in both_ran)
        improvements.append(Improvement(x, y, len(both_scored), probability, lost_seeds))
    return improvements


def _rank_methods(tables: list[ScoreTable]) -> list[str]:
    """Return the methods that have scores, best first by their mean rank over the tasks."""
    ranks: dict[str, list[float]] = {}
    for table in tables:
        means = {method: scores.mean() for method, scores in table.signed_scores.items()}
        for rank, method in enumerate(sorted(means, key=lambda method: -means[method])):
            # A rank is scaled to lie between 0 and 1, as tasks differ in their number of methods.
            ranks.setdefault(method, []).append((rank + 0.5) / len(means))
    return sorted(ranks, key=lambda method: np.mean(ranks[method]))


def _draw_curves(plotted: list[Comparison], progress: Progress) -> list[TaskCurves]:
    methods = method_names(plotted)
    drawn = []
    for number, comparison in enumerate(plotted, 1):
        progress(f"Drawing task {number} of {len(plotted)}")
        charts = {x_axis: curves_chart([comparison], x_axis, methods=methods) for x_axis in X_AXES}
        drawn.append(draw_task_curves(comparison, charts))
    return drawn


def _differing_settings(seeds: list[SeedLog]) -> dict[Run, SettingsText]:
    by_run = {seed.run: seed.settings for seed in seeds}
    names = differing_names(list(by_run.values()))
    return {
        run: {name: settings[name] for name in names if name in settings}
        for run, settings in by_run.items()
    }


def _seeds_to_record(compared: list[Comparison], tables: list[ScoreTable]) -> list[SeedLog]:
    """Return each method's first finished seed. Every task's best method comes before the rest."""
    seeds: dict[Run, SeedLog] = {}
    ranks: dict[Run, int] = {}
    # Any tables beyond the comparisons are those of tasks whose runs are all missing.
    for comparison, table in zip(compared, tables, strict=False):
        for rank, method in enumerate(_rank_methods([table])):
            seed = next(seed for seed in comparison.methods[method] if seed.status == "finished")
            seeds.setdefault(seed.run, seed)
            ranks.setdefault(seed.run, rank)
    return sorted(seeds.values(), key=lambda seed: ranks[seed.run])[:_MAX_EPISODES]


def _record_episodes(
    seeds: list[SeedLog], progress: Progress
) -> tuple[dict[str, bytes], dict[str, list[str]]]:
    """Return the GIFs by caption, and the captions of the episodes that failed, by the reason."""
    gifs = {}
    unrecorded: dict[str, list[str]] = {}
    for number, seed in enumerate(seeds, 1):
        progress(f"Recording episode {number} of {len(seeds)}")
        caption = f"{seed.method} on {seed.environment}"
        try:
            gifs[caption] = to_gif(record(seed.run, seed=seed.number, steps=_MAX_EPISODE_STEPS))
        except (InputError, EnvError) as error:
            unrecorded.setdefault(str(error), []).append(caption)
            if isinstance(error, UntrustedError):
                warnings.warn(f"An episode is left out. {error}", stacklevel=1)
    return gifs, unrecorded
