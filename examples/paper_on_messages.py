"""A small paper: teams that talk and teams that are silent, with their own kind and with strangers.

    python examples/paper_on_messages.py OUT

It takes a few minutes, and goes on where it was stopped. OUT gets the report with its tables and
figures, and crossplay.pdf.
"""

import sys
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

import covey

CUES = (4, 8)
METHODS = {
    "Silent": {"preset": "ppo"},
    "CommNet": {"preset": "ppo", "algo.network.communication": "mean"},
    "TarMAC": {"preset": "ppo", "algo.network.communication": "attention"},
}
TASKS = {f"{cues} cues": {"env.id": "py:relay:Relay", "env.options.cues": cues} for cues in CUES}


def main(out, total_steps=60_000):
    study = covey.study(
        METHODS, tasks=TASKS, out=out, seeds=5, total_steps=total_steps, progress=print
    )

    figure = Figure((9, 5.6), layout="constrained")
    panels = figure.subplots(len(TASKS), len(METHODS), sharex=True, sharey=True)
    print(f"\n{'Task':10}{'Team':10}{'Self-play':>10}{'Cross-play':>12}")
    for entry in study["runs"]:
        task = entry["task"]
        method = entry["method"]
        played = covey.crossplay([entry["path"]])
        print(f"{task:10}{method:10}{played['self_play']:10.2f}{played['cross_play']:12.2f}")

        axes = panels[list(TASKS).index(task), list(METHODS).index(method)]
        matrix = np.array(played["matrix"])
        image = axes.imshow(matrix, vmin=0, vmax=1, cmap="Blues")
        for (row, column), score in np.ndenumerate(matrix):
            colour = "white" if score > 0.6 else "black"
            axes.text(column, row, f"{score:.2f}", ha="center", va="center", size=8, color=colour)
        axes.set(title=f"{method}, {task}", xticks=range(len(matrix)), yticks=range(len(matrix)))

    figure.supxlabel("seed of the second agent")
    figure.supylabel("seed of the first agent")
    figure.colorbar(image, ax=panels, label="share of cues named")
    figure.savefig(Path(out, "crossplay.pdf"))
    print(f"\nSee {study['report']} and {Path(out, 'crossplay.pdf')}")


if __name__ == "__main__":
    covey.use_all_cores()
    main(sys.argv[1])
