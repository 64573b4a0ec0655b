"""The report's figures over all tasks, against values worked by hand."""

from pathlib import Path

import numpy as np
import pytest
from made_runs import scored
from report_pages import Page, table

import covey
from covey.analysis import statistics
from covey.analysis.aggregates import efficiency_chart, iqm_curve, profiles_chart
from covey.analysis.metrics import comparisons
from covey.analysis.seeds import read_seeds
from covey.analysis.tables import overall_table, score_table
from covey.runs.folder import RunFolder

STYLES = {"ppo": {"color": "C0"}, "vdn": {"color": "C1"}}


def two_tasks():
    """Normalised, ppo scores 0.6, 1 and 0.8, 1. vdn scores 0.2, 0.4 and 0, 0.5."""
    return [
        scored("runs/a", "ppo", [60, 100], random=0),
        scored("runs/b", "vdn", [20, 40], random=0),
        scored("runs/c", "ppo env.id=lever", [50, 60], random=10),
        scored("runs/d", "vdn env.id=lever", [10, 35], random=10),
    ]


def test_a_profile_weighs_tasks_equally_and_counts_only_higher_scores():
    tasks = [np.array([0.0, 1.0]), np.array([0.5, 0.5, 0.5, 1.0])]
    profile = statistics.performance_profile(tasks, np.array([-1, 0, 0.5, 1]))
    np.testing.assert_allclose(profile.value, [1, 0.75, 0.375, 0])
    # Four trials that all succeed leave 0.025^(1/4) as the lowest probability.
    np.testing.assert_allclose([profile.low[0], profile.high[0]], [0.025**0.25, 1])
    np.testing.assert_allclose([profile.low[-1], profile.high[-1]], [0, 1 - 0.025**0.25])


def test_the_iqm_curve_interpolates_within_the_steps_that_all_tasks_have():
    short = (np.array([0, 10]), np.array([[0, 0], [1, 100]]))
    long = (np.array([5, 20]), np.array([[-50, 2], [-50, 8]]))
    points, iqm = iqm_curve([short, long])
    np.testing.assert_allclose(points[[0, -1]], [5, 10])
    np.testing.assert_allclose(iqm.value[[0, -1]], [(0.5 + 2) / 2, (1 + 4) / 2])


def test_the_figures_show_normalised_scores():
    compared = comparisons(read_seeds(two_tasks()))
    overall = overall_table(compared, list(map(score_table, compared)))

    profiles = profiles_chart(overall, STYLES).panels[0].lines
    for method, expected in (("ppo", [1, 1, 0.5]), ("vdn", [0.75, 0.25, 0])):
        line = profiles[method]
        np.testing.assert_allclose(np.interp([0.1, 0.45, 0.9], line.points, line.value), expected)

    curve = efficiency_chart(overall, compared, STYLES).panels[0].lines["ppo"]
    # At step 200 the returns are half of the final ones: 0.3, 0.5, 0.3 and 0.4 when normalised.
    np.testing.assert_allclose(np.interp([200, 300], curve.points, curve.value), [0.35, 0.9], 1e-2)


def test_a_profile_of_a_score_that_should_be_low_counts_lower_scores():
    runs = [scored(name, f"{name} eval.mode=min", [1, 3, 5, 7]) for name in STYLES]
    (comparison,) = comparisons(read_seeds(runs))
    line = profiles_chart(score_table(comparison), STYLES).panels[0].lines["ppo"]
    np.testing.assert_allclose(np.interp([2, 6], line.points, line.value), [0.25, 0.75])


def test_a_report_has_the_figures_the_aggregate_rows_and_the_parameters():
    runs = two_tasks()
    folder = RunFolder(runs[0])
    record = folder.read_record()
    folder.write_record(record | {"result": record["result"] | {"parameters": 12_345}})

    paths = covey.report(runs, episodes=False)
    pdfs = [path.name for path in paths if path.read_bytes().startswith(b"%PDF")]
    assert pdfs == ["report-intervals.pdf", "report-profiles.pdf", "report-efficiency.pdf"]
    texts = Page("report.html").texts
    assert {"Performance profiles", "Sample efficiency", "12,345"} <= set(texts)
    rows = table()
    assert [rows["spread", method]["parameters"] for method in STYLES] == ["12345", ""]
    latex = Path("report-table.tex").read_text()
    assert "Normalised mean & $0.850 \\pm" in latex and "Normalised IQM & $0.900 \\pm" in latex


@pytest.mark.filterwarnings("ignore")
def test_a_report_in_which_no_method_has_every_score_has_no_figures():
    runs = [
        scored("runs/a", "ppo", [60, 100], random=0),
        scored("runs/b", "vdn", [20, 40], "diverged", random=0),
        scored("runs/c", "ppo env.id=lever", [50, 60], "diverged", random=10),
        scored("runs/d", "vdn env.id=lever", [30, 35], random=10),
    ]
    assert ".pdf" not in {path.suffix for path in covey.report(runs, episodes=False)}
