"""Scores a peer's own default settings on tasks of defaults.yaml, at the same number of steps.

    python benchmarks/defaults_peer.py PEER TASK/ALGORITHM ... [--checkout FOLDER]

It stores the scores in defaults.json, with PEER as their label. Run it with a Python that has the
peer's dependencies. JaxMARL and purejaxql also need a checkout of their repository.
"""

import argparse
import runpy
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from defaults import SEEDS, TASKS, store
from score_peer import read

GYMNASIUM_IDS = {
    "cartpole": "CartPole-v1",
    "acrobot": "Acrobot-v1",
    "pendulum": "Pendulum-v1",
    "repeat-previous": "popgym:popgym-RepeatPreviousEasy-v0",
}
SPREAD_STEPS = 25 / 26
"""JaxMARL's Spread lasts a step longer than covey's, so its returns are multiplied by this."""

Config = dict[str, Any]


def sb3(task: str, algorithm: str, _: Path, *, recurrent: bool = False) -> list[float]:
    """Train on Gymnasium's form of the task. As in covey, PPO is scored with sampled actions."""
    import gymnasium
    from sb3_contrib import RecurrentPPO
    from stable_baselines3 import DQN, PPO
    from stable_baselines3.common.evaluation import evaluate_policy
    from stable_baselines3.common.monitor import Monitor

    learner = RecurrentPPO if recurrent else {"ppo": PPO, "dqn": DQN}[algorithm]
    policy = "MlpLstmPolicy" if recurrent else "MlpPolicy"
    returns = []
    for seed in range(SEEDS):
        env = Monitor(gymnasium.make(GYMNASIUM_IDS[task]))
        model = learner(policy, env, seed=seed, device="cpu").learn(TASKS[task]["steps"])
        mean, _ = evaluate_policy(model, env, 32, deterministic=algorithm == "dqn")
        returns.append(float(mean))
    return returns


def last_logged(train: Callable, key: str) -> list[float]:
    """Run a script's training function for each seed. Return the last score that each logs."""
    import jax
    import wandb

    logged: list[float] = []
    wandb.log = lambda metrics, **_: logged.append(float(metrics[key]))
    compiled = jax.jit(train)
    returns = []
    for seed in range(SEEDS):
        jax.block_until_ready(compiled(jax.random.PRNGKey(seed)))
        jax.effects_barrier()
        returns.append(logged[-1])
    return returns


def q_learning(script_path: Path, config: Config, key: str) -> list[float]:
    """Run one of the Q-learning scripts on Spread. They log greedy evaluations."""
    script = runpy.run_path(str(script_path))
    config |= {"WANDB_MODE": "offline"}
    env, _ = script["env_from_config"](config)
    return [SPREAD_STEPS * x for x in last_logged(script["make_train"](config, env), key)]


def jaxmarl(task: str, algorithm: str, checkout: Path) -> list[float]:
    """Run JaxMARL's recurrent script. IPPO logs only the episodes of its latest rollout."""
    steps = {"TOTAL_TIMESTEPS": TASKS[task]["steps"]}
    if algorithm != "ppo":
        folder = checkout / "baselines/QLearning"
        config = read(folder / "config/alg/ql_rnn_mpe.yaml") | steps
        script_path = folder / f"{algorithm}_rnn.py"
        return q_learning(script_path, config, "test_returned_episode_returns")

    name, scale, changes = {
        "spread-3": ("ippo_rnn_mpe", SPREAD_STEPS, {}),
        "smax-3m": ("ippo_rnn_smax", 1, {"MAP_NAME": "3m"}),
    }[task]
    script = runpy.run_path(str(checkout / f"baselines/IPPO/{name}.py"))
    config = read(checkout / f"baselines/IPPO/config/{name}.yaml") | steps | changes
    return [scale * x for x in last_logged(script["make_train"](config), "returns")]


def purejaxql(task: str, _: str, checkout: Path) -> list[float]:
    """Run purejaxql's PQN-VDN. It has no settings for Spread, so it gets covey's defaults."""
    config = read(checkout / "purejaxql/config/alg/pqn_vdn_rnn_smax.yaml")
    config |= yaml.safe_load(
        """
        {ENV_NAME: MPE_simple_spread_v3, ENV_KWARGS: {}, TEST_NUM_STEPS: 30, TEST_NUM_ENVS: 512,
         NUM_ENVS: 32, NUM_STEPS: 32, NUM_EPOCHS: 2, NUM_MINIBATCHES: 8, HIDDEN_SIZE: 64,
         NORM_TYPE: layer_norm, NORM_INPUT: false, LR: 0.001, MAX_GRAD_NORM: 10, GAMMA: 0.9,
         LAMBDA: 0.9, EPS_FINISH: 0.1, EPS_DECAY: 0.2, REW_SCALE: 1}
        """
    )
    config["TOTAL_TIMESTEPS"] = TASKS[task]["steps"]
    script_path = checkout / "purejaxql/pqn_vdn_rnn_jaxmarl.py"
    return q_learning(script_path, config, "test/returned_episode_returns")


PEERS = {
    "SB3": sb3,
    "RecurrentPPO": partial(sb3, recurrent=True),
    "JaxMARL": jaxmarl,
    "purejaxql": purejaxql,
}


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("peer", choices=PEERS)
    parser.add_argument("pairs", nargs="+")
    parser.add_argument("--checkout", type=Path)
    args = parser.parse_args()
    for pair in args.pairs:
        began = time.process_time()
        returns = PEERS[args.peer](*pair.split("/"), args.checkout)
        seconds = round(time.process_time() - began, 1)
        scores = np.round(returns, 3).tolist()
        store({"label": args.peer, "pair": pair, "returns": scores, "seconds": seconds})


if __name__ == "__main__":
    main()
