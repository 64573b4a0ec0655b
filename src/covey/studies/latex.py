"""The table for a paper: tasks by methods."""

import math

import numpy as np

from covey.studies import statistics, tables
from covey.studies.comparison import Seed, Tasks, method_names
from covey.studies.naming import for_paper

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


def to_latex(tasks: Tasks, key: str) -> str:
    """A `tabular` to `\\input`, under a comment that says what its caption should."""
    if not tasks:
        return "% No run has finished.\n"
    methods = for_paper(method_names(tasks))
    rows = {
        _escape(", ".join(title)): _cells(tasks[task], key)
        for task, title in for_paper(list(tasks)).items()
    }
    counts = sorted({len(seeds) for pools in tasks.values() for seeds in pools.values()})
    lines = [
        f"% The final {_escape(key.removeprefix('eval/'))}: the mean of "
        f"{' or '.join(map(str, counts))} seeds, with Student's 95% interval.",
        "% Bold: better than every other method on that task, by Welch's test at p < 0.05.",
        r"% It looks best with \usepackage{booktabs}.",
        *(f"% {note}" for note in tables.unequal_budgets(tasks)),
        _RULES + "%",
        rf"\begin{{tabular}}{{l{'r' * min(len(methods), COLUMNS)}}}",
    ]
    for start in range(0, len(methods), COLUMNS):
        block = list(methods)[start : start + COLUMNS]
        lines += [r"\midrule" if start else r"\toprule"]
        lines += [_line("Task", *(_heading(methods[x]) for x in block)), r"\midrule"]
        lines += [_line(task, *(row.get(x, "--") for x in block)) for task, row in rows.items()]
    return "\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""])


def _cells(methods: dict[str, list[Seed]], key: str) -> dict[str, str]:
    """A task's figures: three significant digits in the largest, or up to five for an interval."""
    scores = {method: tables.scores(seeds, key) for method, seeds in methods.items()}
    sign = -1 if tables.less_is_better(methods, key) else 1
    best = statistics.clear_best({method: sign * x for method, x in scores.items()})
    largest = max(abs(np.mean(x)) for x in scores.values())
    places = max(0, 2 - math.floor(math.log10(largest or 1)))
    reaches = [statistics.reach(own) for own in scores.values() if len(own) > 1]
    finest = min(filter(None, reaches), default=1)
    places = min(max(places, -math.floor(math.log10(finest))), places + 2)
    cells = {}
    for method, own in scores.items():
        text = f"{round(np.mean(own), places) + 0.0:.{places}f}"
        text = rf"\mathbf{{{text}}}" if method == best else text
        text += rf" \pm {statistics.reach(own):.{places}f}" if len(own) > 1 else ""
        cells[method] = f"${text}$"
    return cells


def _heading(title: list[str]) -> str:
    lines = r" \\ ".join(map(_escape, title))
    return (
        lines if len(title) == 1 else rf"\begin{{tabular}}[t]{{@{{}}r@{{}}}}{lines}\end{{tabular}}"
    )


def _line(*cells: str) -> str:
    return " & ".join(cells) + r" \\"


def _escape(text: str) -> str:
    return text.translate(str.maketrans(_ESCAPES)).replace("--", "-{}-{}")
