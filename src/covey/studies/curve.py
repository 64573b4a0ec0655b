"""A run's learning curve."""

from pathlib import Path
from typing import Any

from covey.training.run import Run


def draw_curve(run: Run, path: Path) -> None:
    """Each seed's return against steps: in evaluations, and faintly in training episodes."""
    from matplotlib.figure import Figure  # Slow to import, and not needed to start training.
    from matplotlib.ticker import EngFormatter

    figure = Figure(figsize=(7, 4))
    axes = figure.subplots()
    lines: dict[str, tuple[str, dict[str, Any]]] = {
        "train/return": ("training episodes", {"color": "0.7", "linewidth": 1}),
        "eval/return": ("evaluation", {"color": "C0", "marker": "o", "markersize": 3}),
    }
    rows = run.metrics()
    for name, (label, style) in lines.items():
        for seed in range(run.experiment.seeds):
            points = [row for row in rows if row["seed"] == seed and name in row]
            steps, values = [row["step"] for row in points], [row[name] for row in points]
            axes.plot(steps, values, label=None if seed else label, **style)
    axes.set_title(f"{run.experiment.algo.name} on {run.experiment.env.id}", parse_math=False)
    axes.set(xlabel="environment steps", ylabel="team return of an episode")
    axes.xaxis.set_major_formatter(EngFormatter(sep=""))
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False, loc="lower right")
    figure.subplots_adjust(left=0.11, right=0.97, bottom=0.12, top=0.92)
    figure.savefig(path, dpi=120)
