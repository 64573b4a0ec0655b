"""Final scores in the formats that other tools read: CSV, LaTeX, and marl-eval's JSON."""

import csv
import io
import json
from collections.abc import Callable, Sequence
from operator import attrgetter
from typing import Any

from covey.analysis.metrics import Comparison
from covey.analysis.naming import paper_titles, printable
from covey.analysis.seeds import SeedLog
from covey.analysis.statistics import Estimate
from covey.analysis.tables import Row, ScoreTable
from covey.core.digits import decimals, format_fixed
from covey.core.settings import JsonDict
from covey.runs.run import Run

# CSV

_HEADER = (
    "task,method,seeds,mean,mean_low,mean_high,iqm,iqm_low,iqm_high,tasks,metric,with,remark,"
    "parameters"
)


def to_csv(tables: list[ScoreTable]) -> str:
    file = io.StringIO()
    file.write(f"{_HEADER}\r\n")
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    for table in tables:
        for row in table.rows.values():
            seeds = min(map(len, row.scores), default=0)
            names = map(_escape_formula, [table.task, row.method])
            numbers = [seeds, *row.mean, *row.iqm, len(row.scores)]
            notes = [table.metric.name, table.metric.fixed_players, row.remark]
            parameters = max(row.parameters, default=None)
            writer.writerow([*names, *numbers, *map(_escape_formula, notes), parameters])
    return file.getvalue()


def _escape_formula(text: str) -> str:
    """Put a quote before any text that a spreadsheet would take for a formula."""
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


# LaTeX

_METHODS_PER_BLOCK = 4
"""The number of methods that fit across a page. Any more go in another block, below the first."""

_LATEX_ESCAPES = {character: rf"\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}
# pdfLaTeX does not know these characters. Each word is a character followed by its command.
_MATHS_SYMBOLS = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi "
    "πpi ρrho σsigma τtau υupsilon φphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi "
    "ΣSigma ΦPhi ΨPsi ΩOmega ≥geq ≤leq ×times ±pm →to ≈approx ∞infty"
)
_LATEX_ESCAPES |= {word[0]: rf"$\{word[1:]}$" for word in _MATHS_SYMBOLS.split()}

_RULES_WITHOUT_BOOKTABS = (
    r"\providecommand{\toprule}{\hline}"
    r"\providecommand{\midrule}{\hline}"
    r"\providecommand{\bottomrule}{\hline}%"
)


def to_latex(
    tables: list[ScoreTable], notes: Sequence[str] = (), overall: ScoreTable | None = None
) -> str:
    """Return a `tabular` of tasks by methods. Its comments say what its caption should say."""
    methods = list(dict.fromkeys(method for table in tables for method in table.rows))
    metrics = list(dict.fromkeys(table.metric.name for table in tables if table.metric.name))
    method_titles = paper_titles(methods)
    task_titles = paper_titles([table.title for table in tables])

    cells_by_task = {}
    for table in tables:
        title = task_titles[table.title]
        if len(metrics) > 1 and table.title == table.task and table.metric.name:
            title = [*title, table.metric.name]
        cells_by_task[_escape_latex(", ".join(title))] = _latex_cells(table)
    aggregates = {}
    if overall:
        aggregates["Normalised mean"] = _latex_cells(overall)
        aggregates["Normalised IQM"] = _latex_cells(overall, attrgetter("iqm"))

    seed_counts = sorted({len(scores) for table in tables for scores in table.scores.values()})
    alignment = "l" + "r" * min(len(methods), _METHODS_PER_BLOCK)
    lines = [
        f"% The final {_escape_latex(printable(' or '.join(metrics)))}: the mean of "
        f"{' or '.join(map(str, seed_counts or [0]))} seeds, with Student's 95% interval.",
        "% Bold: better than every other method on that task, by Welch's test at p < 0.05.",
        r"% It looks best with \usepackage{booktabs}.",
        _RULES_WITHOUT_BOOKTABS,
        rf"\begin{{tabular}}{{{alignment}}}",
    ]
    for start in range(0, len(methods), _METHODS_PER_BLOCK):
        block = methods[start : start + _METHODS_PER_BLOCK]
        headings = [_stack(list(map(_escape_latex, method_titles[method]))) for method in block]
        lines.append(r"\toprule" if start == 0 else r"\midrule")
        lines.append(_latex_row("Task", headings))
        for section in filter(None, [cells_by_task, aggregates]):
            lines.append(r"\midrule")
            for heading, cells in section.items():
                lines.append(_latex_row(heading, [cells.get(method, "--") for method in block]))
    lines += [r"\bottomrule", r"\end{tabular}"]
    if overall:
        lines.append("% A normalised score is 0 for random play, and 1 for the task's best seed.")
    lines += [f"% {printable(note)}" for note in notes]
    return "\n".join(lines) + "\n"


def _latex_cells(
    table: ScoreTable, average: Callable[[Row], Estimate] = attrgetter("mean")
) -> dict[str, str]:
    """Return one task's cell for each method."""
    means = {method: average(row) for method, row in table.rows.items() if row.scores}
    places = _decimal_places(list(means.values()))
    best = table.best
    cells = {}
    for method, row in table.rows.items():
        if method not in means:
            cells[method] = _escape_latex(row.missing)
            continue
        text = format_fixed(means[method].value, places)
        if method == best:
            text = rf"\mathbf{{{text}}}"
        if means[method].margin is not None:
            text += rf" \pm {format_fixed(means[method].margin, places)}"
        lines = [f"${text}$"]
        if row.missing:
            lines.append(f"({_escape_latex(row.missing)})")
        if row.resumed:
            lines.append("(resumed)")
        cells[method] = _stack(lines)
    return cells


def _decimal_places(means: list[Estimate]) -> int:
    """Give the largest mean three significant digits, or up to five to show a narrow interval."""
    largest = max((abs(mean.value) for mean in means), default=0)
    narrowest = min((mean.margin for mean in means if mean.margin), default=1)
    for_means = decimals(largest, 3)
    for_intervals = decimals(narrowest, 1)
    return min(max(for_means, for_intervals), for_means + 2)


def _stack(lines: list[str]) -> str:
    """Return one cell that holds these lines, one above another."""
    if len(lines) == 1:
        return lines[0]
    body = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{body}\end{{tabular}}"


def _latex_row(heading: str, cells: list[str]) -> str:
    return " & ".join([heading, *cells]) + r" \\"


def _escape_latex(text: str) -> str:
    return text.translate(str.maketrans(_LATEX_ESCAPES)).replace("--", "-{}-{}")


# marl-eval


def to_marl_eval(compared: list[Comparison]) -> str:
    """Return JSON for marl-eval (Gorsane et al.), nested by suite, task, method, seed and step."""
    suites: dict[str, Any] = {}
    for comparison in compared:
        finished = {}
        for method, seeds in comparison.methods.items():
            if finished_seeds := [seed for seed in seeds if seed.status == "finished"]:
                finished[method] = finished_seeds
        if not finished:
            continue
        names_by_seed = [_complete_scores(seed) for seeds in finished.values() for seed in seeds]
        names = sorted(set.intersection(*names_by_seed))

        for method, seeds in finished.items():
            suite, colon, _ = seeds[0].run.experiment.env.id.lower().partition(":")
            tasks = suites.setdefault(suite if colon else "covey", {})
            steps = _shared_steps(seeds)
            tasks.setdefault(comparison.title, {})[method] = {
                f"run_{number}": _marl_eval_run(seed, names, steps[seed.run])
                for number, seed in enumerate(seeds)
            }
    return json.dumps(suites, indent=1) + "\n"


def _complete_scores(seed: SeedLog) -> set[str]:
    """Return the names of the scores that the best policy has, and that every evaluation has."""
    rows = seed.evaluations
    return {name for name in seed.scores(best=True) if all(f"eval/{name}" in row for row in rows)}


def _shared_steps(seeds: list[SeedLog]) -> dict[Run, set[int]]:
    """Return the steps at which all of a run's seeds were evaluated, as marl-eval requires."""
    shared: dict[Run, set[int]] = {}
    for seed in seeds:
        steps = {row["step"] for row in seed.evaluations}
        shared[seed.run] = shared.get(seed.run, steps) & steps
    return shared


def _marl_eval_run(seed: SeedLog, names: list[str], steps: set[int]) -> JsonDict:
    rows = [row for row in seed.evaluations if row["step"] in steps]
    evaluations = {}
    for number, row in enumerate(rows, 1):
        scores = {name: [row[f"eval/{name}"]] for name in names}
        evaluations[f"step_{number}"] = {"step_count": row["step"]} | scores
    best_scores = seed.scores(best=True)
    evaluations["absolute_metrics"] = {name: [best_scores[name]] for name in names}
    return evaluations
