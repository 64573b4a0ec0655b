"""Time to a score, beside the peers' own scripts. It is the `score` part of speed.py."""

import argparse
import json
import subprocess
import tempfile
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

from processes import COVEY, HERE, spread_of, timed

HEADER = [
    "Task and goal",
    "covey's scores",
    "covey, s",
    "Again, warm, s",
    "Peer's settings, s",
    "Our recipe, s",
]
PATIENCE = 15
"""A peer is stopped when it has taken this many times as long as covey."""


class Race(NamedTuple):
    preset: str
    goal: float
    peer: str
    logged_as: str
    script: str
    """As published, but for the task; and on Spread, for a schedule of 2M steps and not 10M."""
    our_recipe: str
    metric: str | None = None
    scored_in: str | None = None


RACES = {
    "spread": Race(
        "vdn/spread-fast",
        -32,
        "jaxmarl",
        "test_returned_episode_returns",
        "baselines/QLearning/vdn_rnn.py +alg=ql_rnn_mpe alg.TOTAL_TIMESTEPS=2e6"
        " SAVE_PATH=null WANDB_MODE=offline",
        "alg.TOTAL_TIMESTEPS=1.4e6 alg.NUM_ENVS=32 alg.BUFFER_SIZE=128 alg.BUFFER_BATCH_SIZE=4"
        " alg.NUM_EPOCHS=8 alg.LEARNING_STARTS=0 alg.TARGET_UPDATE_INTERVAL=1 alg.LR=2e-3"
        " alg.GAMMA=0.85 alg.EPS_FINISH=0.3 alg.EPS_DECAY=0.4 alg.MAX_GRAD_NORM=10",
        scored_in="jaxmarl:MPE_simple_spread_v3",
    ),
    "smax": Race(
        "mappo/smax-2s3z-fast",
        0.9,
        "jaxmarl",
        "win_rate",
        "baselines/IPPO/ippo_rnn_smax.py ENTITY=none",
        "TOTAL_TIMESTEPS=3e5 NUM_ENVS=64 NUM_STEPS=16 UPDATE_EPOCHS=2 CLIP_EPS=0.2"
        " MAX_GRAD_NORM=0.5 FC_DIM_SIZE=64 GRU_HIDDEN_DIM=64",
        metric="win_rate",
    ),
    "overcooked": Race(
        "ppo/overcooked-fast",
        200,
        "jaxmarl",
        "returned_episode_returns",
        "baselines/IPPO/ippo_ff_overcooked.py ENV_KWARGS.layout=cramped_room",
        "TOTAL_TIMESTEPS=1.3e5 NUM_ENVS=32 NUM_STEPS=32 LR=3e-3 GAMMA=0.98"
        " GAE_LAMBDA=0.9 ACTIVATION=relu",
        scored_in="jaxmarl:overcooked",
    ),
    "minigrid": Race(
        "ppo/minigrid-empty-fast",
        0.9,
        "xland",
        "eval/returns",
        "training/train_single_task.py",
        "--total_timesteps=30000 --num_envs=32 --num_minibatches=4 --lr=3e-3"
        " --rnn_hidden_dim=64 --head_hidden_dim=64",
    ),
}


def run_covey(race: Race, seed: int) -> tuple[float, float, float]:
    """Return the final score, and the process's seconds with an empty cache and a warm one."""
    with tempfile.TemporaryDirectory() as folder:
        train = [*COVEY, "train", race.preset, f"seed={seed}", "--out"]
        cold, warm = (timed([*train, out], folder)[0] for out in ("run", "again"))
        task = [f"env.id={race.scored_in}"] if race.scored_in else []
        result = json.loads(timed([*COVEY, "eval", "run", *task, "--json"], folder)[1])
    return result["metrics"][race.metric] if race.metric else result["return"], cold, warm


def run_peer(race: Race, changes: str, ours: float, options: argparse.Namespace) -> str:
    """Describe the seconds until the peer first logs the goal, and their ratio to covey's."""
    checkout = getattr(options, race.peer)
    if not checkout:
        return ""
    script, *settings = f"{race.script} {changes}".split()
    until = [HERE / "score_peer.py", race.logged_as, str(race.goal)]
    command = [options.peer_python, *until, checkout / script, *settings]
    with tempfile.TemporaryDirectory() as folder:
        try:
            seconds, printed = timed(command, folder, timeout=PATIENCE * ours)
        except subprocess.TimeoutExpired:
            return f"over {PATIENCE * ours:.0f} (over {PATIENCE}×)"
    score = float(printed.rpartition("score: ")[2].split()[0])
    short = "" if score >= race.goal else f", ending at {score:.3g}"
    return f"{seconds:.0f} ({seconds / ours:.1f}×){short}"


def time_to_score(names: list[str], options: argparse.Namespace) -> Iterator[list[str]]:
    for race in (RACES[name] for name in names):
        scores, cold, warm = zip(*(run_covey(race, seed) for seed in range(3)), strict=True)
        yield [
            f"`{race.preset}`, {race.goal}",
            ", ".join(
                f"{score:.3g} (missed)" if score < race.goal else f"{score:.3g}" for score in scores
            ),
            spread_of(cold),
            f"{median(warm):.1f}",
            *(run_peer(race, changes, median(cold), options) for changes in ("", race.our_recipe)),
        ]
