"""Each kind of run goes through each command, as real processes that share one warm cache.

A few cells of the table run with the quick tests, and the rest with the slow ones.
"""

import csv
import itertools
import json
import shutil
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import jax
import numpy as np
import onnxruntime
import pytest
from commands import covey, outputs
from PIL import Image
from toys import close, slow

from covey import Monitor, load_run
from covey import train as train_here
from covey.extend import blank_timestep

STEPS = 128
NETWORK = "algo.network.layers=[8] algo.network.memory_width=8"
SMALL = f"""total_steps={STEPS} seeds=2 eval.points=2 eval.episodes=4 log.points=2 algo.num_envs=4
    algo.rollout_steps=4 {NETWORK}"""
PPO = f"{SMALL} algo.epochs=1 algo.minibatches=1"
SPREAD = "env.id=spread env.options.agents=2 env.options.horizon=6"


class Kind(NamedTuple):
    arguments: str
    objectives: tuple[str, ...] = ("return",)
    agents: int = 2


KINDS = {
    "one agent": Kind(f"ppo env.id=gymnax:CartPole-v1 env.max_steps=30 {PPO}", agents=1),
    "a team": Kind(
        f"qmix {SPREAD} {SMALL} algo.batch_size=4 algo.warmup_steps=32 algo.replay.window=4 "
        "algo.replay.capacity=400"
    ),
    "groups": Kind(
        f"ppo env.id=jaxmarl:MPE_simple_tag_v3 env.max_steps=6 groups.agent.algo.name=mappo {PPO}",
        ("adversary/random/return", "agent/random/return"),
    ),
    "a league": Kind(
        f"ppo env.id=kuhn algo.pool.snapshots=prioritised algo.pool.every=32 algo.pool.keep=2 "
        f"algo.pool.blocks=2 {PPO}",
        ("players/return",),
    ),
    "a pool": Kind(
        f"ppo {SPREAD} algo.pool.members=PARTNERS algo.pool.blocks=2 seed=1 {PPO}", ("pool/return",)
    ),
    "turn-based": Kind(f"ppo env.id=kuhn {PPO}", ("players/return",)),
    "Python": Kind(f"ppo env.id=pettingzoo:mpe/simple_spread-v4 env.max_steps=6 {PPO}"),
    "own algorithm": Kind(f"py:stored_algorithms:Subclassed {SPREAD} {PPO}"),
    "messages": Kind(f"ppo {SPREAD} algo.network.communication=attention {PPO}"),
    "own network": Kind(
        f"ppo {SPREAD} algo.network.factory=py:own_network:Oscillators {PPO}".replace(NETWORK, "")
    ),
    "a varied task": Kind(
        "ppo env.id=lever env.randomise.spread.low=0 env.randomise.spread.high=2 "
        f"env.curriculum.miss_reward.start=0 env.curriculum.miss_reward.end=-2 {PPO}"
    ),
    "Other-Play": Kind(f"ppo env.id=syncsight env.other_play=true {PPO}"),
}


class Trained(NamedTuple):
    kind: Kind
    arguments: list[str]
    path: Path
    result: dict

    @property
    def seed(self):
        return load_run(self.path).experiment.seed

    def scores(self):
        """Each objective's score for each seed."""
        by_seed = {"return": self.result["returns"]} | self.result["metrics_by_seed"]
        return [by_seed[name] for name in self.kind.objectives]


def as_json(*arguments):
    return json.loads(covey(*arguments, "--json")[0])


def without_timings(result):
    return {
        k: x for k, x in result.items() if k not in ("path", "compile_seconds", "steps_per_second")
    }


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Trains a kind when it is first asked for, which warms the cache for all that follows."""
    folder, runs = tmp_path_factory.mktemp("crossings"), {}

    def train(name):
        if name not in runs:
            arguments = KINDS[name].arguments.split()
            if name == "a pool":
                arguments = [x.replace("PARTNERS", str(train("a team").path)) for x in arguments]
            result = as_json("train", *arguments, "--out", folder / name)
            runs[name] = Trained(KINDS[name], arguments, folder / name, result)
        return runs[name]

    return train


def train(run):
    stored = load_run(run.path)
    assert stored.status == "finished" and stored.result["steps"] == STEPS
    assert tuple(stored.plan.objectives.values()) == run.kind.objectives
    assert np.isfinite(run.scores()).all() and (run.path / "curve.png").exists()


def train_again(run):
    again = as_json("train", *run.arguments, "--out", "again")
    assert without_timings(again) == without_timings(run.result)
    assert outputs("again") == outputs(run.path)


def resume(run):
    shutil.copytree(run.path, "run")
    assert without_timings(as_json("resume", "run")) == without_timings(run.result)
    assert outputs("run") == outputs(run.path)
    assert as_json("resume", "run", f"total_steps={2 * STEPS}")["steps"] == 2 * STEPS
    before = load_run(run.path).metrics()
    assert load_run("run").metrics()[: len(before)] == before
    final = "policies/seed-0/final.safetensors"
    assert Path("run", final).read_bytes() != (run.path / final).read_bytes()


def evaluate(run):
    score = as_json("eval", run.path)
    assert score["episodes"] == run.result["episodes"]
    close(score["returns"], run.result["returns"])
    for name, by_seed in score["metrics_by_seed"].items():
        close(by_seed, run.result["metrics_by_seed"][name])
    assert set(run.kind.objectives) <= {"return", *score["metrics_by_seed"]}


def video(run):
    covey("video", run.path, "--out", "episode.gif")
    with Image.open("episode.gif") as episode:
        assert episode.n_frames > 1 and np.asarray(episode.convert("L")).std() > 0


def export(run):
    if run.kind is KINDS["own network"]:  # ONNX has no complex numbers.
        assert "complex" in covey("export", run.path, "--out", "policy.onnx", code=2)[1]
        covey("export", run.path, "--out", "policy.jax")
        return
    covey("export", run.path, "--out", "policy.onnx", "--seed", 1, "--greedy")
    model, stored = onnxruntime.InferenceSession("policy.onnx"), load_run(run.path)
    policy, spec, chance = stored.policy(1), stored.spec, np.random.default_rng(0)
    memory = policy.initial_memory()
    flat_memory = np.zeros((1, model.get_outputs()[1].shape[1]), np.float32)
    for time in range(8):
        seen = chance.normal(size=(spec.agents, *spec.observation.shape)).astype(np.float32)
        given = {"legal": np.asarray(blank_timestep(spec).legal)}
        if spec.turns:
            given["waiting"] = np.arange(spec.agents) != time % spec.agents
        expected, memory = policy.act(seen, memory, **given)
        inputs = jax.tree.map(lambda x: x[None], given | {"observation": seen})
        actions, flat_memory = model.run(None, inputs | {"memory": flat_memory})
        assert actions[0].tolist() == expected.tolist()


def crossplay(run):
    if run.kind.agents == 1:
        assert "several seats" in covey("crossplay", run.path, code=2)[1]
        return
    found = as_json("crossplay", run.path, "--episodes", 16)
    matrix = np.array(found["matrix"], float)
    assert matrix.shape == (2, 2)
    if "elo" in found:  # One entry's win is the other's loss.
        close(matrix[0, 1] + matrix[1, 0], 1)
    else:
        close(found["self_play"], np.trace(matrix) / 2)
        if run.kind.objectives == ("return",):
            close(found["cross_play"], (matrix[0, 1] + matrix[1, 0]) / 2)


def study(run):
    for _ in range(2):  # The second finds it done.
        (found,) = as_json("study", *run.arguments, "--out", "study")["runs"]
        assert found["status"] == "finished"
        close(list(found["scores"].values()), np.squeeze(run.scores()))
    assert outputs(found["path"]) == outputs(run.path)


def report(run):
    covey("report", run.path, "--out", "report.html")
    with open("report-table.csv", encoding="utf-8-sig", newline="") as file:
        means = [float(row["mean"]) for row in csv.DictReader(file)]
    close(means[: len(run.kind.objectives)], np.squeeze([fmean(x) for x in run.scores()]), 1e-3)
    assert "data:image/" in Path("report.html").read_text("utf-8")


def record(run):
    found = as_json("record", run.path, "--episodes", 3, "--out", "steps.npz")
    with np.load("steps.npz") as arrays:
        assert arrays["valid"][:, 0].all() and arrays["action"].shape[0] == 3
        assert arrays["reward"].shape == (*arrays["valid"].shape, load_run(run.path).spec.agents)
        close(arrays["team_reward"].sum(1).mean(), found["return"], 1e-4)


def evaluate_grid(run):
    first, other = as_json("eval", run.path, "--grid", f"seed={run.seed},9")["rows"]
    assert (first["settings"], other["settings"]) == ({"seed": run.seed}, {"seed": 9})
    close(first["returns"], run.result["returns"])


def more_seeds(run):
    shutil.copytree(run.path, "run")
    returns = as_json("resume", "run", "seeds=3")["returns"]
    assert returns[:2] == run.result["returns"] and np.isfinite(returns[2])
    final = "policies/seed-1/final.safetensors"
    assert Path("run", final).read_bytes() == (run.path / final).read_bytes()


def study_of_rates(run):
    rate = load_run(run.path).experiment.algo.lr
    grid = ["--grid", f"algo.lr={rate},{rate / 10}"]
    same_rate, lower = as_json("study", *run.arguments, *grid, "--out", "study")["runs"]
    close(list(same_rate["scores"].values()), np.squeeze(run.scores()), 1e-3)
    assert load_run(lower["path"]).experiment.algo.lr == rate / 10
    assert as_json("resume", lower["path"], f"total_steps={2 * STEPS}")["steps"] == 2 * STEPS


def finish_early(run):
    class Finish(Monitor):
        def evaluated(self, run_state):
            run_state.finish()

    stopped = train_here(run.arguments[0], run.arguments[1:], out="run", monitor=Finish())
    assert (stopped.status, stopped.result["steps"]) == ("finished", STEPS // 2)
    covey("report", "run", "--no-episodes")
    assert f"early, at step {STEPS // 2}" in Path("report.html").read_text("utf-8")


COMMANDS = [train, train_again, resume, evaluate, video, export, crossplay, study, report]
COMMANDS += [record, evaluate_grid, more_seeds, study_of_rates, finish_early]
TABLE = list(itertools.product(KINDS, COMMANDS))
SAMPLE = {("turn-based", train_again), ("turn-based", record), ("turn-based", evaluate_grid)}


@pytest.mark.parametrize(
    ("kind", "command"), [cell if cell in SAMPLE else slow(*cell) for cell in TABLE]
)
def test_each_kind_of_run_goes_through_each_command(kind, command, trained):
    command(trained(kind))
