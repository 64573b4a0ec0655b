"""Statistics against hand-worked values, the sorting of runs, and what plots and reports hold."""

import json
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from made_runs import STORED, scored
from report_pages import Page, chart_of, latex_of, table
from toys import close

import covey
from covey import InputError
from covey.analysis import statistics, tables
from covey.analysis.chart import draw
from covey.analysis.plot import align, smoothed
from covey.analysis.seeds import seeds_by_task
from covey.cli.results import split_run_name
from covey.core.outputs import encode


def arrays(*rows):
    return [np.array(row, float) for row in rows]


def sizes(tasks):
    return {
        task: {name: len(pool) for name, pool in pools.items()} for task, pools in tasks.items()
    }


def test_runs_sort_into_tasks_and_methods():
    runs = [
        scored("a", "qmix", [1, 2]),
        scored("b", "qmix seed=1 log.points=7", [3]),
        scored("c", "qmix env.options.agents=4 algo.gamma=.5", [1]),
        scored("d", "vdn algo.lr=.1", [1]),
        scored("e", "vdn algo.lr=.2", [1]),
        scored("f", "qmix seed=2", [1], status="diverged"),
        ("mine", scored("g", "ppo env.id=smax:3m", [1])),
    ]
    assert sizes(seeds_by_task(runs)) == {
        "spread": {"qmix": 3, "vdn lr=0.1": 1, "vdn lr=0.2": 1, "qmix (diverged)": 1},
        "spread agents=4": {"qmix": 1},
        "smax:3m": {"mine": 1},
    }


def test_an_entity_view_or_a_pool_belongs_to_the_method_and_long_labels_are_cut():
    pools = [f"ppo algo.pool.members=[{'x' * 60}{i}]" for i in range(2)]
    settings = ["qmix", "transfqmix env.host.workers=3", *pools]
    (methods,) = seeds_by_task(scored(str(i), one, [1]) for i, one in enumerate(settings)).values()
    assert len(methods) == 4 and max(map(len, methods)) == 56


def test_seeds_that_repeat_count_once():
    with pytest.warns(UserWarning, match="b repeats seeds of a"):
        tasks = seeds_by_task([scored("a", "qmix", [1, 2]), scored("b", "qmix", [1, 2, 3])])
    assert tables.final_scores(tasks["spread"]["qmix"], "eval/return").tolist() == [1, 2, 3]


def test_one_name_for_runs_that_differ_brings_a_warning():
    runs = [("A", scored("a", "qmix", [1])), ("A", scored("b", "qmix algo.lr=.5", [2]))]
    with pytest.warns(UserWarning, match=r"A combines a and b, which differ in algo\.lr\."):
        assert len(seeds_by_task(runs)["spread"]["A"]) == 2


def test_methods_can_be_named_by_a_dictionary_and_with_numbers():
    runs = {0.5: scored("a", "qmix", [1]), "B": scored("b", "vdn", [2])}
    assert list(seeds_by_task(runs)["spread"]) == ["0.5", "B"]
    assert list(seeds_by_task([(None, "a"), (None, "b")])["spread"]) == ["qmix", "vdn"]


def test_a_run_without_the_figure_gets_a_warning_and_no_empty_panel():
    runs = [scored("a", "qmix", [1]), scored("b", "vdn env.id=lever", [2], status="diverged")]
    Path("b", "metrics.jsonl").write_text("")
    with pytest.warns(UserWarning, match=r"vdn \(diverged\) on lever has no eval/return"):
        assert "lever" not in covey.plot(runs, "a.svg").read_text("utf-8")


def test_greek_letters_in_a_name_become_latex_commands():
    runs = {"TD(λ) Δε": scored("a", "qmix", [1])}
    assert r"& TD($\lambda$) $\Delta$$\varepsilon$ \\" in latex_of(runs)


def test_curves_against_time_are_interpolated_where_all_runs_overlap():
    runs = [scored("a", "qmix", [4]), scored("b", "qmix seed=1", [8], pace=2)]
    points, values = align(seeds_by_task(runs)["spread"]["qmix"], "eval/return", "seconds")
    assert points.tolist() == [2, 3] and values.tolist() == [[2, 0], [4, 2]]


def test_a_plot_shows_the_mean_in_its_band_and_names_as_text():
    name = r"_a $\nonsense$"
    runs = [(name, scored("a", "qmix", [0, 2, 4])), scored("b", "vdn", [6])]
    figure = draw(chart_of(runs))
    (axes,) = figure.axes
    assert [list(line.get_ydata()) for line in axes.lines] == [[0, 1, 2], [0, 3, 6]]
    (band,) = axes.collections
    ends = sorted({y for x, y in band.get_paths()[0].vertices if x == 300})
    assert ends == pytest.approx([2 - 4.9683, 2 + 4.9683], abs=1e-3)  # 4.303 × 2 / √3
    assert [text.get_text() for text in figure.legends[0].get_texts()] == [name, "vdn"]
    assert encode(figure, ".PDF").startswith(b"%PDF")


def test_a_report_holds_hand_worked_figures_in_every_format():
    runs = [
        scored("a", "qmix", [1, 2, 4, 10], random=0),
        scored("b", "vdn", [2, 3, 3, 3]),
        scored("c", "qmix env.id=smax:3m", [60, 70, 80, 100], random=0),
        scored("d", "vdn env.id=smax:3m", [10, 20, 30, 40]),
        scored("e", "vdn env.id=smax:8m", [5]),
        scored("f", "vdn seed=1", [1000], status="interrupted"),
    ]
    with pytest.warns(UserWarning) as caught:
        covey.report(runs, episodes=False)
    rows, page = table(), Page("report.html")
    assert [rows["spread", "qmix"][name] for name in ("seeds", "mean", "iqm")] == [
        "4",
        "4.25",
        "3.0",
    ]
    assert rows["smax:8m", "vdn"]["iqm_low"] == "" and len(rows) == 7
    close(float(rows["all tasks, normalised", "qmix"]["iqm"]), (0.4 + 0.6 + 0.7 + 0.8) / 4)
    assert "0.77" in page.texts  # (8.5 / 16 + 1) / 2
    assert all(str(warning.message) in page.texts for warning in caught)
    assert any("has not finished" in text and " f." in text for text in page.texts)
    assert "env.id" in page.texts and "algo.gamma" not in page.texts
    assert r"SMAX 8m & -- & $5.00$ \\" in Path("report-table.tex").read_text("utf-8")
    seed = json.loads(Path("report-marl-eval.json").read_text())["smax"]["smax:3m"]["vdn"]["run_1"]
    assert list(seed) == ["step_1", "step_2", "step_3", "absolute_metrics"]
    assert seed["step_2"] == {"step_count": 200, "return": [10]}
    assert seed["absolute_metrics"] == {"return": [21]}


def test_a_metric_is_scored_by_the_long_evaluation_where_the_run_kept_it():
    path = scored("a", "qmix", [10, 20]) / "run.json"
    record = json.loads(path.read_text())
    record["result"]["metrics_by_seed"] = {"win_rate": [0.5, 0.7]}
    path.write_text(json.dumps(record))
    seeds = seeds_by_task(["a", scored("b", "qmix seed=1", [30])])["spread"]["qmix"]
    assert tables.final_scores(seeds, "eval/win_rate").tolist() == [0.5, 0.7, 0.3]


def test_names_stay_text_and_the_page_needs_no_other_file():
    name = r'=1+1,"<script>x</script>" {{7*7}} $\bad_%&#~^ é'
    runs = [(name, scored("<b>", "qmix env.id='[x]'", [50])), STORED / "qmix"]
    with pytest.warns(UserWarning, match="has no eval/win_rate"):
        covey.report(runs, metric="Win_Rate")
    page = Page("report.html")
    assert name in page.texts and "<b>" in page.texts and "script" not in page.tags
    assert all(source.startswith("data:image/") for source in page.sources)
    assert table()["[x]", f"'{name}"]["mean"] == "0.5"
    latex = Path("report-table.tex").read_text("utf-8").splitlines()[6]
    assert latex.startswith("Task & =1+1") and len(re.findall(r"(?<!\\)&", latex)) == 1
    assert r"\$\textbackslash{}bad\_\%\&\#\textasciitilde{}\textasciicircum{} é" in latex


def paper_runs():
    return [
        scored("runs/a", "qmix", [10, 11, 12]),
        scored("runs/b", "transfqmix", [5, 6, 7]),
        scored("runs/c", "qmix env.id=smax:5m_vs_6m", [0.5, 0.6, 0.7]),
        scored("runs/d", "transfqmix env.id=smax:5m_vs_6m", [0.4, 0.5, 0.6]),
        scored("runs/e", "qmix env.id=kuhn eval.mode=min", [2, 2]),
        scored("runs/f", "transfqmix env.id=kuhn eval.mode=min", [1, 1]),
    ]


def test_the_papers_table_is_bold_only_where_the_difference_holds():
    lines = latex_of(paper_runs()).splitlines()
    assert lines[5:] == [  # Of three seeds with a deviation of 1, the margin is 4.303 / √3.
        r"\toprule",
        r"Task & QMIX & TransfQMix \\",
        r"\midrule",
        r"Spread & $\mathbf{11.0} \pm 2.5$ & $6.0 \pm 2.5$ \\",
        r"SMAX 5m vs 6m & $0.600 \pm 0.248$ & $0.500 \pm 0.248$ \\",
        r"Kuhn & $2.00 \pm 0.00$ & $\mathbf{1.00} \pm 0.00$ \\",
        r"\bottomrule",
        r"\end{tabular}",
    ]
    close_run = [scored("near", "qmix", [235.9, 236, 236.1]), scored("far", "vdn", [235, 235.2])]
    assert r" \pm 0.2$ & $235.1 " in latex_of(close_run)
    ahead_of_one = dict(zip("abc", arrays([10, 11, 12], [1, 2, 3], [0, 9, 18]), strict=True))
    assert statistics.clear_best(ahead_of_one) is None
    assert statistics.clear_best(dict(zip("ab", arrays([1, 1], [1, 1]), strict=True))) is None


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="It needs pdflatex.")
@pytest.mark.parametrize("package", [r"\usepackage{booktabs}", ""])
def test_the_papers_table_compiles_and_fits_a_page(package):
    more = [scored(f"{lr}", f"ppo algo.lr={lr}", [1, 2]) for lr in (0.1, 0.2, 0.3)]
    odd = (r"[λ] $\bad_%&#~^<é>", scored("odd", "vdn", [1, 2]))
    covey.report([*paper_runs(), *more, odd], episodes=False)
    body = r"\begin{table}\centering\small\input{report-table}\end{table}"
    paper = rf"\documentclass{{article}}{package}\begin{{document}}{body}\end{{document}}"
    Path("paper.tex").write_text(paper)
    log = subprocess.check_output(["pdflatex", "-halt-on-error", "paper.tex"], text=True)
    assert "Overfull" not in log and Path("paper.pdf").stat().st_size > 5000


def test_a_folder_of_runs_is_searched_to_any_depth_and_a_link_is_followed_once():
    scored("runs/a", "qmix", [1])
    scored("runs/deep/er/b", "vdn", [2])
    scored("runs/.old/c", "iql", [3])
    scored("elsewhere", "ppo", [4])
    Path("runs/link").symlink_to("../elsewhere")
    Path("runs/deep/loop").symlink_to("..")
    assert sizes(seeds_by_task("runs")) == {"spread": {"qmix": 1, "vdn": 1, "ppo": 1}}
    assert list(seeds_by_task({"Ours": "runs/deep/er"})["spread"]) == ["Ours"]


def test_curves_begin_at_the_untrained_policy_and_show_random_play():
    runs = [scored("a", "qmix", [4, 8], random=-2), scored("b", "vdn", [6])]
    (panel,) = chart_of(runs).panels
    assert panel.lines["qmix"].points.tolist() == [0, 100, 200, 300] and panel.random_score == -2
    assert panel.lines["qmix"].value.tolist() == [-3, 0, 3, 6]
    assert smoothed(np.array([[0.0], [9], [0], [3]]), 3).tolist() == [[0], [3], [4], [3]]


def test_a_plot_takes_several_metrics_labels_and_a_size():
    scored("runs/a", "qmix", [4, 8], random=-2)
    labels = {"title": "Ours $x^$", "xlabel": "frames", "ylabel": ["score", "error"]}
    path = covey.plot("runs", "a.svg", metric=["return", "loss"], size=(5, 2), smooth=3, **labels)
    text = path.read_text("utf-8")
    assert 'width="360pt" height="144pt"' in text and "<!-- spread -->" not in text
    assert all(f"<!-- {x} -->" in text for x in ("Ours $x^$", "frames", "error", "random play"))
    assert b"/Type3" not in covey.plot("runs", "a.pdf").read_bytes()


def test_metrics_load_as_one_frame_in_which_seeds_are_told_apart():
    scored("runs/a", "qmix", [4, 8], random=-2)
    scored("runs/b", "qmix seed=1", [6])
    frame = covey.load_metrics("runs", {"mine": scored("c", "vdn env.id=lever", [2])})
    assert list(frame)[:5] == ["method", "task", "seed", "step", "run"] and len(frame) == 8 + 3 + 3
    last = frame[frame.step == 300].set_index(["task", "method", "seed"])["eval/return"]
    last = last.sort_index()
    assert last["spread", "qmix"].to_dict() == {0: 4, 1: 8, 2: 6} and last["lever", "mine", 0] == 2


def test_a_report_of_many_methods_compares_each_with_the_best_and_names_faults():
    for n in range(8):
        scored(f"runs/{n}", f"qmix algo.lr=0.{n + 1}", [n, n + 0.1], random=0.5)
    messages = []
    covey.report("runs", episodes=False, progress=messages.append)
    texts = Page("report.html").texts
    assert texts.count("qmix lr=0.8") == 1 + 7 and texts.count("qmix lr=0.4") == 1 + 1
    (fault,) = (at for at, text in enumerate(texts) if "no better than random play's" in text)
    assert texts[fault - 1] == "qmix lr=0.1 on spread." and texts[fault].startswith("Seeds 0, 1,")
    assert "Drawing task 1 of 1" in messages


def test_a_folder_with_an_equals_sign_is_not_split():
    Path("lr=1").mkdir()
    assert split_run_name("lr=1") == ("", "lr=1") and split_run_name("a=2=lr=1") == ("a=2", "lr=1")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda run: covey.plot(run, "a.txt"), "ends in .png"),
        (lambda run: covey.plot(run, x="epochs"), "steps or time"),
        (lambda run: covey.plot(run, smooth=0.6), "whole number of points"),
        (lambda run: covey.plot(run, size=(800, 600)), "in inches"),
        (lambda run: covey.plot(run, ylabel=["a", "b"]), "for each or for none"),
        (lambda run: covey.plot(run, metric="los"), "Did you mean 'loss'"),
        (lambda run: covey.plot(run, run / "run.json" / "a.png"), "cannot write"),
        (lambda run: covey.report(run, "paper.tex"), "ends in .html"),
        (lambda run: covey.report(run, metric="loss"), "metric of the evaluations"),
        (lambda run: covey.report([run, "nowhere"]), "not a run folder"),
        (lambda run: covey.report([]), "at least one"),
    ],
)
def test_bad_input_is_refused_and_nothing_is_written(call, message):
    with pytest.raises(InputError, match=message):
        call(scored("a", "qmix", [1]))
    assert [path.name for path in Path().iterdir()] == ["a"]
