"""Cross-play, on run folders whose policies are written directly, so that every cell is known."""

import json
import shutil
import warnings
from functools import cache
from pathlib import Path

import jax
import numpy as np
import pytest
from competitive_games import small
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from typer.testing import CliRunner

import covey
from covey import extend
from covey.analysis.crossplay.crossplay import crossplay
from covey.analysis.crossplay.summary import describe_crossplay
from covey.analysis.crossplay.teams import scores_with_intervals
from covey.analysis.crossplay.tournament import standings
from covey.cli import app, process
from covey.config.registry import make_learner
from covey.maths.arrays import by_name
from covey.maths.averages import UNSHARDED
from covey.planning.plan import read_plan
from covey.planning.task import make_task
from covey.rollouts.jax_collector import JaxCollector
from covey.runs.ancestry import describe_sources
from covey.runs.folder import RunFolder
from covey.runs.sources import resolve_sources

# Lever k pays exactly 10 (k + 1), and a miss pays −2.
LEVER = (
    "env.id=lever",
    "env.options.means=[10,20,30]",
    "env.options.spread=0",
)
HUNDRED = ",".join(map(str, range(1, 101)))
HUGE_GRID = " ".join(
    f"--grid {key}={HUNDRED}" for key in ("seed", "env.max_steps", "env.options.x")
)
PLAIN = ("env.options.metrics=main", "algo.network.layers=[]", "algo.network.memory=none")


@cache
def zero_weights(algo, settings):
    experiment = covey.load_experiment(algo, (*LEVER, *PLAIN, *settings))
    spec = make_task(experiment.env).spec
    learner = make_learner(experiment.algo, spec, UNSHARDED)
    like = jax.eval_shape(lambda: learner.policy(learner.init(jax.random.key(0))).network)
    return experiment, spec, {name: np.zeros(x.shape, x.dtype) for name, x in by_name(like).items()}


def write_run(path, levers, *settings, algo="ppo", seed=0, best=0, weights=None, **record):
    """Write a run whose k-th seed always pulls `levers[k]`, or any lever if that is None."""
    experiment, spec, arrays = zero_weights(algo, ("algo.network.standardise=false", *settings))
    folder = RunFolder(path)
    with folder.writing():
        folder.write_record({"spec": spec, "status": "finished"} | record)
        changes = {"seed": seed, "seeds": len(levers), "shards": 1}
        folder.write_experiment(experiment.model_copy(update=changes))
        for index, final in enumerate(levers):
            weight = weights[index] if weights else 0
            for kind, lever in (("final", final), ("best", best)):
                bias = 50 * np.equal(np.array(lever)[..., None], range(spec.actions.choices))
                head = {
                    name: zeros + np.float32(bias if name.endswith("bias") else weight)
                    for name, zeros in arrays.items()
                    if "scores" in name
                }
                folder.write_policy(index, kind, arrays | head)
    return covey.load_run(path)


@pytest.fixture
def cli(monkeypatch):
    monkeypatch.setattr(process, "prepare", lambda: None)

    def run(line, code=0):
        with warnings.catch_warnings():
            warnings.simplefilter("always")
            result = CliRunner().invoke(app, ["crossplay", *line.split()], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    return run


@pytest.fixture
def played(monkeypatch):
    """In place of playing, note each task, and give row i and column j the return 10 i + j."""
    tasks = []

    def payoff_matrix(experiment, task, rows, columns, episodes, assignments):
        tasks.append(task)
        return {
            "return": np.add.outer(10.0 * np.arange(len(rows)), np.arange(len(columns)))
            * len(tasks)
        }

    monkeypatch.setattr("covey.analysis.crossplay.crossplay.payoff_matrix", payoff_matrix)
    return tasks


@pytest.fixture
def programs(monkeypatch):
    compiled = []
    prepare = JaxCollector.prepare_episodes
    monkeypatch.setattr(JaxCollector, "prepare_episodes", lambda *a: compiled.append(prepare(*a)))
    return compiled


def two_architectures():
    write_run("a", [0, 1, None], "env.options.other_play=true")
    # Q-learning, with a memory and weights for each seat: lever 0 in seat 0, and 1 in seat 1.
    network = ("algo.network.shared=false", "algo.network.memory=mingru")
    write_run("b", [[0, 1]], *network, algo="iql", seed=1)


def test_every_ordered_pair_plays_and_each_seat_has_separate_memory_and_random_numbers(programs):
    # The first two pull the lever after the one that they pulled last. The third is random.
    onward = np.vstack([np.zeros((11, 3)), 200 * np.roll(np.eye(3), 1, axis=1)])
    settings = ("algo.network.previous_action=true", "algo.network.agent_id=false")
    run = write_run(
        "a", [0, 1, None], "env.options.horizon=2", *settings, weights=[onward, onward, 0]
    )
    result = crossplay(run, episodes=1500)

    matrix = np.array(result["matrix"])
    assert result["entries"] == ["a:0", "a:1", "a:2"] and len(programs) == 1
    assert_array_equal(matrix[:2, :2], [[10 + 20, -4], [-4, 20 + 30]])
    # Two random agents match a third of the time, so they do not share their random numbers.
    assert_allclose([matrix[2], matrix[:, 2]], [[22 / 3, 14, 32 / 3]] * 2, atol=1.5)
    assert result["self_play"] == pytest.approx(np.trace(matrix) / 3)
    assert result["cross_play"] == pytest.approx((matrix.sum() - np.trace(matrix)) / 6)


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_partner_of_another_architecture_and_learner_takes_seat_1():
    two_architectures()
    matrix = crossplay("a", partners=Path("b"))["matrix"]
    assert matrix == [[-2], [20], [pytest.approx(16 / 3, abs=1.2)]]


@pytest.mark.slow
def test_each_pair_of_architectures_shares_one_program(programs):
    two_architectures()
    result = crossplay(["a", "b"])
    matrix, fixed = np.array(result["matrix"]), np.ix_([0, 1, 3], [0, 1, 3])
    assert_array_equal(matrix[fixed], [[10, -2, -2], [-2, 20, 20], [10, -2, -2]])
    assert len(programs) == 4 and result["runs"][1]["cross_play"] is None
    assert matrix[0, 2] != matrix[3, 2], "Each pair has episodes of its own."


def test_the_best_policies_can_play(monkeypatch):
    def levers(experiment, task, rows, columns, episodes, assignments):
        chosen = [jax.tree.leaves(policy)[-1].argmax() for policy in rows]
        return {"return": np.diag(chosen)}

    monkeypatch.setattr("covey.analysis.crossplay.crossplay.payoff_matrix", levers)
    run = write_run("a", [0, 1], algo="iql", best=2)
    assert [crossplay(run, best=best)["self_play"] for best in (False, True)] == [0.5, 2]


def test_intervals_are_over_policies():
    result = scores_with_intervals(np.array([[9.0, 1, 2], [3, 6, 4], [6, 8, 3]]))
    assert [result[name] for name in ("self_play", "cross_play", "gap")] == [6, 4, 2]
    assert_allclose(
        result["self_play_interval"], stats.t.interval(0.95, 2, 6, stats.sem([9, 6, 3]))
    )
    # Without each policy in turn, cross-play is 6, 4 and 2: a jackknife variance of 16 / 3.
    assert_allclose(result["cross_play_interval"], stats.t.interval(0.95, 2, 4, (16 / 3) ** 0.5))
    assert scores_with_intervals(np.eye(2))["cross_play_interval"] is None

    held_out = scores_with_intervals(np.array([[0.0, 2], [4, 4], [6, 8]]), held_out=True)
    assert held_out["self_play"] is None and held_out["gap"] is None
    assert_allclose(held_out["cross_play_interval"], stats.t.interval(0.95, 2, 4, 3**0.5))


def test_the_command_repeats_over_a_grid(cli, played):
    write_run("a", [0, 1], "env.options.other_play=true")
    line = "a --grid env.options.noise=1,[0,random] --grid env.options.horizon=2 --out map.SVG"
    result = json.loads(cli(f"{line} env.options.miss_reward=-3 --json").stdout)
    assert [(t.env.noise, t.env.horizon, t.env.miss_reward, t.env.other_play) for t in played] == [
        ((1, 1), 2, -3, False),
        ((0, "random"), 2, -3, False),
    ]
    assert [test["cross_play"] for test in result["grid"]] == [5.5, 11]
    assert result["matrix"] == [[0, 1.5], [15, 16.5]] and result["cross_play"] == 8.25
    assert result["runs"][0]["self_play"] == result["self_play"] == 8.25
    assert "env.options.noise=1" in Path("map.SVG").read_text()

    crossplay("a", ["env.options.other_play=true"])
    assert played[-1].env.other_play


def test_the_command_scores_each_run_with_held_out_partners(cli, played):
    for seed, name in enumerate("abcd"):
        write_run(name, [0, 1] if name == "a" else [0], seed=seed)
    result = cli("a b --partners c d")
    assert not result.stderr and Path("crossplay.png").read_bytes().startswith(b"\x89PNG")
    assert result.stdout.splitlines()[1:8] == [
        "     c:0  d:0",
        "a:0    0    1",
        "a:1   10   11",
        "b:0   20   21",
        "Cross-play 10.5 (-14.3 to 35.3)",
        "  a alone: cross-play 5.5 (-58 to 69)",
        "  b alone: cross-play 20.5",
    ]


def related_pairs(result):
    columns = result["partners"] or result["entries"]
    pairs = {(result["entries"][i], columns[j]) for i, j in np.argwhere(result["related"])}
    return {f"{a} {b}" for a, b in pairs if a < b or result["partners"]}


def derived(path, levers, *settings, **how):
    """Write a run that names others, with what training records of them."""
    write_run(path, levers, **how)
    folder = RunFolder(path)
    experiment = resolve_sources(covey.load_run(path).runnable(settings), None, False)
    folder.write_experiment(experiment)
    folder.write_record(folder.read_record() | {"sources": describe_sources(read_plan(experiment))})


def test_a_run_that_is_its_own_partner_gets_a_warning(played):
    write_run("alone", [0])
    with pytest.warns(UserWarning, match="alone:0 and alone:0 share a seed"):
        assert crossplay("alone", partners="alone")["cross_play"] is None


def test_related_policies_are_left_out(cli, played):
    write_run("teacher", [0, 1], seed=1)
    write_run("twin", [0], "env.options.noise=1", seed=1)
    derived("pupil", [0], "algo.pool.members=[{run: teacher, seed: 1}]", seed=2)
    shutil.move("teacher", "moved")
    with pytest.warns(UserWarning) as caught:
        result = crossplay(["moved", "twin", "pupil"])
    expected = ["settings in twin differ", "moved:0 and twin:0 share a seed", "pupil:0 was trained"]
    assert all(x in str(warning.message) for x, warning in zip(expected, caught, strict=True))
    assert related_pairs(result) == {"moved:0 twin:0", "moved:1 pupil:0"}
    assert result["cross_play"] == np.mean([1, 10, 3, 30, 12, 21, 23, 32])

    played.clear()
    lines = cli("pupil --partners moved").stdout.splitlines()
    assert lines[2].split() == ["pupil:0", "0", "*1"] and lines[3] == "Cross-play 0"


@pytest.mark.filterwarnings("ignore:Related pairs")
def test_a_copy_of_a_run_adds_nothing_to_its_score_or_its_certainty(monkeypatch):
    base = np.array([[9.0, 1, 2], [3, 6, 4], [6, 8, 3]])

    def payoff_matrix(experiment, task, rows, columns, episodes, assignments):
        return {"return": np.tile(base, (len(rows) // 3,) * 2)}

    monkeypatch.setattr("covey.analysis.crossplay.crossplay.payoff_matrix", payoff_matrix)
    write_run("a", [0, 1, 2])
    shutil.copytree("a", "copy")
    for runs in (["a", "a"], ["a", "copy"]):
        result = crossplay(runs)
        for name, value in scores_with_intervals(base).items():
            assert result[name] == pytest.approx(value)


@pytest.mark.filterwarnings("ignore:Related pairs")
def test_the_seeds_of_one_population_have_no_cross_play_score(cli, played):
    write_run("together", [0, 1, 2], "algo.population_entropy=0.1", "seeds=3")
    result = crossplay("together")
    assert result["self_play"] == 11 and result["cross_play"] is None and result["gap"] is None
    assert "All the policies are related" in cli("together").stdout


@pytest.mark.filterwarnings("ignore:Related pairs")
@pytest.mark.parametrize("recorded", [True, False])
def test_policies_that_began_from_the_same_weights_are_related(played, recorded):
    write_run("a", [0, 1], seed=1)
    derived("b", [0, 0, 0], "init_from=a", seed=2)
    derived("c", [0], "init_from=b", seed=3)
    for name in "abc":
        if recorded:
            shutil.move(name, name.upper() + "2")
        else:  # As in format 2.
            RunFolder(name).write_record(RunFolder(name).read_record() | {"sources": {}})
    related = crossplay(["A2", "B2", "C2"] if recorded else ["a", "b", "c"])["related"]
    family = np.array([0, 1, 0, 1, 0, 0])
    assert_array_equal(related, family[:, None] == family)


def test_a_tournament_rates_only_games_between_unrelated_policies():
    wins = np.array([[0.5, 0.75, 1.0], [0.25, 0.5, 0.0], [0.0, 1.0, 0.5]])
    rates = {"win_rate": wins, "draw_rate": 0 * wins, "loss_rate": 1 - wins, "groups": {"all": {}}}
    related = np.eye(3, dtype=bool)
    related[2] = related[:, 2] = True
    result = standings(rates, 10_000, related, held_out=False)
    assert result["elo"] == [0, pytest.approx(-400 * np.log10(3), abs=0.1), None]

    test = result | {"settings": {}, "env": {"id": "game", "options": {}}}
    result |= {"entries": ["a:0", "a:1", "b:0"], "partners": [], "episodes": 1, "grid": [test]}
    lines = [line.split() for line in describe_crossplay(result | {"related": related})]
    assert ["a:0", "0.75", "0", "0.25", "0"] in lines and ["b:0", "-", "-", "-", "-"] in lines


class Eavesdropper(extend.Network):
    """Each agent is given the observation of the one before it."""

    def __call__(self, memory, timestep):
        heard = jax.numpy.roll(timestep.observation, 1, axis=2)
        return super().__call__(memory, timestep._replace(observation=heard))


class Silent(extend.Algorithm):
    network = extend.Network

    def init(self, key):
        return self.network(self.config.network, self.spec, extend.policy_heads(self.spec), key)

    def policy(self, state):
        return extend.Policy(state, stochastic=True)

    def update(self, state, rollout, key, clock):
        return state, {}


class Talking(Silent):
    network = Eavesdropper


def test_a_users_network_that_mixes_agents_is_refused(played):
    for name in ("Silent", "Talking"):
        write_run(name, [None, None], algo=f"py:test_crossplay:{name}")
    assert crossplay("Silent", trust=True)["cross_play"] == 5.5
    with pytest.raises(covey.InputError, match=r"Talking: .* needs the observations of all"):
        crossplay("Talking", trust=True)


@pytest.mark.slow
def test_a_centralised_group_plays_a_tournament_in_which_it_keeps_all_its_seats():
    hunters = ["name=mat", "blocks.width=8", "blocks.count=1"]
    settings = ["env.id=py:competitive_games:Chase", *(f"groups.hunter.algo.{x}" for x in hunters)]
    run = covey.train(small("ppo", *settings, "total_steps=256", "seeds=2"), out="run")
    with pytest.warns(UserWarning, match="hunter never out-earns"):
        played = crossplay(run, ["eval.greedy=true"], episodes=400)["groups"]["hunter"]["return"]
    own = run.evaluate(["eval.greedy=true"], episodes=400)["groups"]["hunter"]["returns"]
    assert_allclose(np.diag(played), own, atol=0.3)


def test_a_policy_id_names_one_seed_of_one_recipe():
    run = write_run("a", [0, 1])
    assert run.policy_ids[1] == write_run("longer", [0] * 3, "total_steps=1e7").policy_ids[1]
    others = [
        write_run("b", [0], seed=1),
        write_run("c", [0], "algo.lr=1"),
        write_run("d", [0], algo="qmix"),
    ]
    assert len({run.policy_ids[1], *(other.policy_ids[0] for other in [run, *others])}) == 5


@pytest.mark.parametrize(("line", "message"), [
    ("a wide", "wide cannot play in lever: the policy was trained with observation"),
    ("a --partners=wide", "Vector(size=13"),
    ("a env.id=spread", "a cannot play in spread: the policy was trained with agents 2, but"),
    ("a env.id=spread env.options.agents=1", "spread has only one agent"),
    ("a --grid env.options.noise=1,-1", "env.options.noise: should be"),
    ("a --grid env.options.noise=[1", "--grid: cannot read"),
    ("a --grid env.options.noise", "--grid: cannot read"),
    ("a algo.lr=1", "algo.lr: cross-play can only change"),
    ("a --grid eval.episodes=1", "eval.episodes: cross-play can only change"),
    (f"a {HUGE_GRID}", "--grid: 100 × 100 × 100 values"),
    ("a --episodes 0", "episodes: should be 1 or more"),
    ("a --out map.txt", "--out"),
    ("a --bset", "--bset: no such option"),
    ("a --partners", "--partners: name a run folder"),
    ("a absent", "absent is not a run folder"),
    ("wide", "two policies or more"),
])  # fmt: skip
def test_bad_input_exits_2_before_anything_is_played(cli, played, line, message):
    write_run("a", [0, 1])
    write_run("wide", [0], "env.options.means=[1,2,3,4]", seed=1)
    assert message in cli(line, code=2).stderr
    assert not played and not Path("crossplay.png").exists()


@pytest.mark.slow
def test_other_play_coordinates_with_new_partners_and_self_play_does_not():
    nzsc = crossplay(covey.train("ppo/lever-nzsc", out="nzsc"))
    alone = crossplay(covey.train("ppo/lever-selfplay", out="alone"))
    assert nzsc["cross_play"] > 2.6
    assert alone["self_play"] > 4.5 and alone["cross_play"] < 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "env", ["jaxmarl:overcooked", "spread", "pettingzoo:mpe2.simple_spread_v4"]
)
def test_the_diagonal_agrees_with_an_evaluation(env):
    brief = ["total_steps=4e3", "env.max_steps=10", "eval.points=1", "eval.episodes=50"]
    run = covey.train("ppo", brief, env=env, seeds=2, out="run")
    diagonal = np.diag(crossplay(run, episodes=500)["matrix"])
    assert_allclose(diagonal, run.result["returns"], rtol=0.1, atol=0.5)
