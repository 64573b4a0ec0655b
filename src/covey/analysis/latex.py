"""The table for a paper: tasks by methods."""

from collections.abc import Sequence

from covey.analysis.naming import for_paper, printable
from covey.analysis.tables import ScoreTable
from covey.core.digits import decimals, fixed

COLUMNS = 4
"""More methods than fit across a page go on in another block, below."""

_ESCAPES = {character: rf"\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}
_GREEK = (
    "αalpha βbeta γgamma δdelta εvarepsilon ζzeta ηeta θtheta ιiota κkappa λlambda μmu νnu ξxi "
    "πpi ρrho σsigma τtau υupsilon φphi χchi ψpsi ωomega ΓGamma ΔDelta ΘTheta ΛLambda ΞXi ΠPi "
    "ΣSigma ΦPhi ΨPsi ΩOmega"
)
_SIGNS = "≥geq ≤leq ×times ±pm →to ≈approx ∞infty"
_ESCAPES |= {x[0]: rf"$\{x[1:]}$" for x in f"{_GREEK} {_SIGNS}".split()}  # Unknown to pdfLaTeX.
_RULES = "".join(rf"\providecommand{{\{x}rule}}{{\hline}}" for x in ("top", "mid", "bottom"))


def to_latex(tables: list[ScoreTable], notes: Sequence[str] = ()) -> str:
    """A `tabular` to `\\input`, with comments that say what its caption should."""
    methods = for_paper(list(dict.fromkeys(method for table in tables for method in table.rows)))
    metrics = list(dict.fromkeys(table.metric.name for table in tables if table.metric.name))
    titles = for_paper([table.title for table in tables])
    rows = {}
    for table in tables:
        title = titles[table.title]
        if len(metrics) > 1 and table.title == table.task and table.metric.name:
            title = [*title, table.metric.name]
        rows[_escape(", ".join(title))] = _cells(table)
    counts = sorted({len(scores) for table in tables for scores in table.scores.values()})
    lines = [
        f"% The final {_escape(printable(' or '.join(metrics)))}: the mean of "
        f"{' or '.join(map(str, counts or [0]))} seeds, with Student's 95% interval.",
        "% Bold: better than every other method on that task, by Welch's test at p < 0.05.",
        r"% It looks best with \usepackage{booktabs}.",
        _RULES + "%",
        rf"\begin{{tabular}}{{l{'r' * min(len(methods), COLUMNS)}}}",
    ]
    for start in range(0, len(methods), COLUMNS):
        block = list(methods)[start : start + COLUMNS]
        lines += [r"\midrule" if start else r"\toprule"]
        lines += [_line("Task", *(_heading(methods[x]) for x in block)), r"\midrule"]
        lines += [_line(task, *(row.get(x, "--") for x in block)) for task, row in rows.items()]
    comments = [f"% {printable(note)}" for note in notes]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", *comments, ""])


def _cells(table: ScoreTable) -> dict[str, str]:
    """A task's figures: three significant digits in the largest, or up to five for an interval."""
    means = {method: row.mean for method, row in table.rows.items() if row.scores}
    places = decimals(max((abs(mean.value) for mean in means.values()), default=0), 3)
    finest = min((mean.margin for mean in means.values() if mean.margin), default=1)
    places = min(max(places, decimals(finest, 1)), places + 2)
    best = table.best
    cells = {}
    for method, row in table.rows.items():
        if method not in means:
            cells[method] = _escape(row.missing)
            continue
        text = fixed(means[method].value, places)
        if method == best:
            text = rf"\mathbf{{{text}}}"
        if means[method].margin is not None:
            text += rf" \pm {fixed(means[method].margin, places)}"
        lines = [f"${text}$"]
        if row.missing:
            lines.append(f"({_escape(row.missing)})")
        if row.resumed:
            lines.append("(resumed)")
        cells[method] = _stacked(lines)
    return cells


def _heading(title: list[str]) -> str:
    return _stacked([_escape(line) for line in title])


def _stacked(lines: list[str]) -> str:
    if len(lines) == 1:
        return lines[0]
    body = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{body}\end{{tabular}}"


def _line(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _escape(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES)).replace("--", "-{}-{}")
