"""Reports compare the right score of the right runs, and say what is missing from it."""

import json
import sys
from pathlib import Path
from threading import Event

import pytest
import toys
import yaml
from made_runs import STORED, measured, scored
from report_pages import Page, chart_of, latex_of, table

import covey
from covey.analysis import report as report_module
from covey.analysis.chart import draw
from covey.analysis.tables import OVERALL
from covey.cli.display import ProgressDisplay, describe_score
from covey.runs.folder import RunFolder

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

LOW, HIGH = [1, 1.1, 1.2], [9, 9.1, 9.2]
SELF_PLAY = "env.id=kuhn env.team_reward=opposed groups.players.team_reward=opposed"
CHASE = "env.id=tag env.team_reward=opposed groups.a.seats=[0] groups.b.seats=[1]"


@pytest.fixture
def report(monkeypatch):
    """Write a report without its pictures, which take most of its time, and return its CSV."""
    monkeypatch.setattr(report_module, "_draw_curves", lambda plotted, progress: [])

    def write(runs, **options):
        covey.report(runs, episodes=False, **options)
        return table()

    return write


def means(rows):
    return {key: round(float(row["mean"]), 3) if row["mean"] else None for key, row in rows.items()}


def bold():
    """Return the means that the paper's table has in bold."""
    cells = Path("report-table.tex").read_text("utf-8").split(r"\mathbf{")[1:]
    return [float(cell.partition("}")[0]) for cell in cells]


def test_each_task_is_scored_by_its_own_metric_and_direction(report):
    shortest = "env.id=lever eval.metric=episode_length eval.mode=min"
    measured("r/a", "qmix", {"return": HIGH})
    measured("r/b", "vdn", {"return": LOW})
    measured("r/c", f"qmix {shortest}", {"return": HIGH, "episode_length": [30, 31, 32]})
    measured("r/d", f"vdn {shortest}", {"return": LOW, "episode_length": [5, 6, 7]})
    rows = report("r")
    assert [rows["lever", "vdn"][name] for name in ("metric", "mean")] == ["episode_length", "6.0"]
    assert bold() == [9.1, 6]
    assert [panel.y_label for panel in chart_of("r").panels] == ["return", "episode_length"]


def test_an_older_result_gives_what_it_has_of_the_episodes_length(report):
    for name, lengths in {"iql": [5], "vdn": [6, 8]}.items():
        finals = {"return": lengths, "episode_length": lengths}
        path = measured(name, f"{name} eval.metric=episode_length", finals) / "run.json"
        record = json.loads(path.read_text("utf-8"))
        del record["result"]["episode_lengths"]
        record["result"]["episode_length"] += 0.5
        path.write_text(json.dumps(record), "utf-8")
    assert means(report(["iql", "vdn"])) == {("spread", "iql"): 5.5, ("spread", "vdn"): 7}


def test_a_pool_is_scored_with_its_partners_and_ranked_only_against_the_same(report):
    measured("r/a", "ppo algo.pool.members=[x]", {"return": [0] * 3, "pool/return": HIGH})
    measured("r/b", "mappo algo.pool.members=[x]", {"return": [50] * 3, "pool/return": LOW})
    measured("r/c", "happo", {"return": [70, 71, 72]})
    measured("r/d", "ppo algo.pool.members=[y]", {"return": [0] * 3, "pool/return": [90, 91, 92]})
    assert sorted(means(report("r")).values()) == [1.1, 9.1, 71, 91] and bold() == [9.1]


def test_a_pool_that_format_1_never_scored_shows_what_it_has(report):
    run = covey.load_run(STORED / "pool")
    (row,) = report(run).values()
    assert (row["metric"], float(row["mean"])) == ("return", run.result["return"])


def test_self_play_is_scored_against_the_opponent_and_less_exploitable_is_better(report):
    for name, score, gap in (("ppo", HIGH, [0.1, 0.11, 0.12]), ("iql", LOW, [0.5, 0.51, 0.52])):
        finals = {"return": [0] * 3, "players/return": score, "exploitability": gap}
        measured(f"r/{name}", f"{name} {SELF_PLAY}", finals)
    assert means(report("r"))["kuhn: players against random", "ppo"] == 9.1 and bold() == [9.1]
    report("r", metric="exploitability")
    assert bold() == [0.11]


def test_a_score_against_a_runs_learning_opponent_is_never_bold(report):
    for name, together, against in (("ppo", [90, 91, 92], LOW), ("iql", [5, 6, 7], HIGH)):
        finals = {"return": LOW, "a/return": together, "a/random/return": against}
        measured(f"r/{name}", f"{name} {CHASE}", finals | {"b/return": LOW, "b/random/return": LOW})
    assert means(report("r"))["tag: a", "ppo"] == 1.1 and bold() == [9.1]
    assert means(report("r", metric="return"))["tag: a", "ppo"] == 91 and bold() == []


@pytest.mark.parametrize(
    ("settings", "name"),
    [
        (f"{CHASE} groups.b.play=", "a/return"),
        (f"{SELF_PLAY} eval.against=", "players/return"),
    ],
)
def test_scores_against_different_opponents_are_neither_ranked_nor_combined(report, settings, name):
    measured("r/a", f"ppo {settings}weak/run", {"return": LOW, name: HIGH})
    measured("r/b", f"iql {settings}strong/run", {"return": LOW, name: LOW})
    measured("r/c", f"iql seed=1 {settings}weak/run", {"return": LOW, name: [20, 21, 22]})
    report("r")
    assert bold() == [21]


def test_a_metric_of_unknown_direction_ranks_nothing_until_it_is_given_one(report):
    measured("r/a", "qmix", {"return": LOW, "crashes": HIGH})
    measured("r/b", "vdn", {"return": LOW, "crashes": LOW})
    assert means(report("r", metric="crashes"))["spread", "qmix"] == 9.1 and bold() == []
    report("r", metric="crashes", mode="min")
    assert bold() == [1.1]


def test_different_environment_objects_are_two_tasks(report):
    for seed, (task, score) in enumerate([("Maze-1", -14), ("Maze-2", -375), ("Maze-2", -377)]):
        measured(f"new/{seed}", f"ppo env.id=object seed={seed}", {"return": [score]}, task_id=task)
    rows = means(report("new"))
    assert (rows["Maze-1", "ppo"], rows["Maze-2", "ppo"]) == (-14, -376)
    measured("old/a", "ppo env.id=object", {"return": [-14]}, spec=toys.spec(agents=1))
    measured("old/b", "ppo env.id=object seed=1", {"return": [-375]}, spec=toys.spec(agents=3))
    assert covey.load_metrics("old").groupby("task")["eval/return"].nunique().tolist() == [1, 1]


def test_runs_of_an_older_format_are_combined_with_new_ones(report):
    measured("r/a", "ppo env.format=2", {"return": [1]})
    measured("r/b", "ppo seed=1", {"return": [3]})
    assert means(report("r")) == {("spread", "ppo"): 2}


@pytest.mark.parametrize(("edited", "column"), [("memory.py", "method"), ("maze.py", "task")])
def test_runs_of_different_code_are_not_combined(edited, column):
    for seed, text in enumerate([b"x = 1\n", b"x = 1\r\n", b"x = 2\n"]):
        path = measured(f"r/{seed}", f"ppo env.id=py:maze:Maze seed={seed}", {"return": [seed]})
        RunFolder(path).write_code(0, {"memory.py": b"", "maze.py": b""} | {edited: text})
    assert sorted(covey.load_metrics("r").groupby(column)["run"].nunique()) == [1, 2]


def test_a_method_with_a_failed_seed_is_marked_and_never_bold(report):
    measured("r/a", "qmix", {"return": [9, None, 9.1, 9.2]})
    measured("r/b", "vdn", {"return": LOW})
    row = report("r")["spread", "qmix"]
    assert (row["seeds"], row["remark"], bold()) == ("3", "1 of 4 seeds failed", [])
    assert "(1 of 4 seeds failed)" in latex_of("r")
    assert "1 of 4 seeds failed" in Page("report.html").texts


def test_a_diverged_or_unfinished_method_keeps_its_place_in_the_table(report):
    for task in ("spread", "lever"):
        measured(f"r/{task}/vdn", f"vdn env.id={task}", {"return": LOW}, random={"return": 0})
    measured("r/spread/qmix", "qmix", {"return": HIGH})
    measured("r/spread/more", "qmix seed=1", {"return": [0]}, status="interrupted")
    measured("r/lever/qmix", "qmix env.id=lever", {"return": [None] * 3}, status="diverged")
    plan = {"spread/iql": {"method": "iql", "task": "spread", "error": "It crashed."}}
    Path("r/study.json").write_text(json.dumps({"runs": plan}), "utf-8")
    for runs in ("r", [*Path("r").glob("*/*"), "r/spread/iql"]):
        rows = {key: (row["mean"], row["remark"]) for key, row in report(runs).items()}
        assert rows["lever", "qmix"] == ("", "diverged") and rows["spread", "iql"] == ("", "failed")
        assert rows["spread", "qmix"][1] == "1 of 4 seeds interrupted" and bold() == []
        assert rows[OVERALL, "qmix"][0] == "" and "diverged on lever" in rows[OVERALL, "qmix"][1]
        assert "& diverged " in Path("report-table.tex").read_text("utf-8")


def test_a_lengthened_run_is_marked_and_not_combined_with_one_that_had_one_schedule(report):
    longer = [{"step": 100, "from": 100, "to": 200}]
    measured("r/a", "qmix total_steps=200", {"return": HIGH}, resumed_totals=longer)
    assert report("r")["spread", "qmix"]["remark"] == "resumed with another total_steps"
    assert "(resumed)" in latex_of("r")
    measured("r/b", "qmix total_steps=200 seed=1", {"return": LOW})
    assert means(report("r")) == {("spread", "qmix resumed_from=100"): 9.1, ("spread", "qmix"): 1.1}


@pytest.mark.parametrize("random", [{"return": 0.1}, None])
def test_a_task_that_all_solve_at_once_normalises_to_1(report, random):
    for task in ("spread", "lever"):
        for name in ("qmix", "vdn"):
            measured(
                f"r/{task}/{name}", f"{name} env.id={task}", {"return": [1] * 3}, random=random
            )
    row = report("r")[OVERALL, "vdn"]
    assert [row[name] for name in ("mean", "iqm", "seeds", "tasks")] == ["1.0", "1.0", "3", "2"]
    assert "3 per task" in Page("report.html").texts


@pytest.mark.parametrize("vdn", [[-40, -40, -900], [-79.9, -500, -900]])
def test_random_play_is_0_whatever_a_collapsed_seed_scores(report, vdn):
    random = {"return": -80}
    measured("r/a", "vdn", {"return": vdn}, random=random, first={"return": [-2000] * 3})
    measured("r/b", "ppo", {"return": [-80] * 3}, random=random)
    measured("r/c", "vdn env.id=lever", {"return": [-60] * 3}, random=random)
    measured("r/d", "ppo env.id=lever", {"return": [-40] * 3}, random=random)
    row = report("r")[OVERALL, "ppo"]
    assert (float(row["mean"]), float(row["iqm"])) == (0.5, 0.5)


def test_the_page_the_csv_the_paper_and_training_give_the_same_interval(report):
    run = covey.load_run(measured("a", "ppo", {"return": [77.4, 277.4, 477.4]}))
    assert float(report(run)["spread", "ppo"]["mean_high"]) == pytest.approx(774.2, abs=0.1)
    assert "277 ± 497" in Page("report.html").texts and r"$277 \pm 497$" in latex_of(run)
    assert describe_score("Final", run.result) == "Final: return 277 ± 497 (100 episodes, 3 seeds)"


def test_trainings_last_lines_begin_with_the_runs_objective():
    path = measured("a", "ppo", {"return": [1, None, 1], "episode_length": [10, None, 11]})
    text = describe_score("Final", covey.load_run(path).result, ["episode_length"])
    assert text.startswith("Final: episode_length 10.5 ± 6.4, return 1 ± 0 (100 episodes, 2 seeds;")


def test_seeds_that_are_evaluated_at_different_steps_all_count(report):
    path = measured("a", "ppo algo.gamma=.9", {"return": [2, 4]}, first={"return": [1, None]})
    report(path)
    runs = json.loads(Path("report-marl-eval.json").read_text("utf-8"))["covey"]["spread"]["ppo"]
    assert [run["step_1"]["step_count"] for run in runs.values()] == [200, 200]

    display = ProgressDisplay(Event())
    display.silence()
    reading = {"observation": {}, "masks": None, "turns": False, "team_reward": "sum", "agents": 1}
    reading |= {"actions": "", "horizon": 1, "horizon_declared": True}
    record = {"devices": ["cpu"], "kernels": "", "memory_bytes": 1, "steps_per_update": 1}
    display.started(path, covey.load_run(path).experiment, record | {"reading": reading})
    display.progressed(1, [{"seed": 0, "eval/return": 0}, {"seed": 1, "eval/return": 10}])
    display.progressed(2, [{"seed": 0, "eval/return": 2}, {"seed": 1}])
    assert display.bar.tasks[0].description.endswith("return 6")
    display.progressed(3, [{"seed": 0, "eval/return": 3}, {"seed": 1, "failed": True}])
    assert display.bar.tasks[0].description.endswith("return 3  (1 failed)")


def test_messages_on_the_page_are_plain_text(monkeypatch):
    def record(run, **options):
        raise covey.InputError("It has no `render`.")

    monkeypatch.setattr(report_module, "record", record)
    name = "一个非常长的方法名称" * 4
    runs = {name: scored("a", "qmix", [-300], random=-80), "<i>": scored("b", "vdn", [0])}
    page = covey.report(runs)[0].read_text("utf-8")
    assert "`" not in page and "<code>covey check</code>" in page
    assert page.count("It has no <code>render</code>.") == 1
    assert f"<li>{name} on spread</li>" in page and f"</i>{name}, 1 seed</span>" in page


@pytest.mark.parametrize("size", [(5.5, 2), (3, 1.5)])
@pytest.mark.parametrize("metric", ["return", "adversary/random/return"])
def test_a_small_plot_has_all_of_its_text_inside_it(size, metric):
    for name in ("qmix", "vdn"):
        finals = {"return": LOW, metric: HIGH}
        measured(f"r/{name}", f"{name} eval.metric={metric}", finals, random={metric: 0})
    figure = draw(chart_of("r")._replace(size=size))
    figure.draw_without_rendering()
    (axes,) = figure.axes
    assert "".join(axes.get_ylabel().split()).endswith(metric)
    for artist in (axes.yaxis.label, axes.xaxis.label, axes.title, figure.legends[0]):
        assert all(figure.bbox.contains(*x) for x in artist.get_window_extent().corners())


def test_one_agents_return_is_not_a_teams():
    for agents, label in {1: "return", 3: "team return"}.items():
        run = measured(label, "ppo", {"return": LOW}, spec=toys.spec(agents=agents))
        assert chart_of(run).panels[0].y_label == label


def test_nothing_but_an_episode_imports_the_code_of_an_untrusted_group(monkeypatch):
    finals = dict.fromkeys(["return", "a/random/return", "b/random/return"], LOW)
    path = measured("theirs", f"ppo {CHASE}", finals)
    settings = yaml.safe_load((path / "config.yaml").read_text("utf-8"))
    settings["groups"]["a"]["algo"] = {"name": "py:theirs.extra:Mine"}
    (path / "config.yaml").write_text(yaml.safe_dump(settings), "utf-8")
    (path / "extra.py").write_text("open('ran', 'w').close()\n", "utf-8")
    monkeypatch.syspath_prepend(Path.cwd())
    covey.report(path, episodes=False)
    covey.plot(path)
    covey.load_metrics(path)
    assert not Path("ran").exists() and "theirs" not in sys.modules
    assert ("tag: a", "py:theirs.extra:Mine") in table()
