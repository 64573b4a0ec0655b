"""Train a peer in turns (see turns.py): time_peer.py WORK CHECKOUT

It calls the peer's own training function with the peer's own settings, from a checkout that the
user supplies. Run it with a Python that has the peer's dependencies.
"""

import runpy
import sys
import time
from pathlib import Path
from typing import Any

import jax
import wandb
from score_peer import allow_array_defaults, read
from turns import Turns

turns = Turns()


def compiled(function: Any, *arguments: Any) -> Any:
    began = time.perf_counter()
    result = function.lower(*arguments).compile()
    turns.compile_seconds = time.perf_counter() - began
    return result


def run_jaxmarl(train: Any, steps_per_rollout: int) -> None:
    """JaxMARL and purejaxql call `wandb.log` after each rollout, and take their turns there."""
    rollouts = 0

    def log(metrics: dict[str, Any], **_: Any) -> None:
        nonlocal rollouts
        rollouts += 1
        learning = metrics.get("grad_steps", metrics.get("loss", 1)) != 0
        if learning and not turns.tick(rollouts * steps_per_rollout):
            turns.leave()

    wandb.log = log
    key = jax.random.PRNGKey(0)
    jax.block_until_ready(compiled(jax.jit(train), key)(key))


def jaxmarl_q(checkout: Path, algorithm: str, task: str) -> None:
    folder = checkout / "baselines/QLearning"
    script = runpy.run_path(str(folder / f"{algorithm}_rnn.py"))
    settings = "ql_rnn_mpe.yaml" if task == "spread" else "ql_rnn_smax.yaml"
    config = read(folder / "config/config.yaml") | read(folder / "config/alg" / settings)
    config |= {"MAP_NAME": "2s3z", "TEST_DURING_TRAINING": False, "WANDB_MODE": "offline"}
    config["TOTAL_TIMESTEPS"] = 10**8
    env, _ = script["env_from_config"](config)
    run_jaxmarl(script["make_train"](config, env), config["NUM_ENVS"] * config["NUM_STEPS"])


def jaxmarl_transfqmix(checkout: Path) -> None:
    folder = checkout / "baselines/QLearning"
    sys.path.insert(0, str(folder))
    jax.tree_leaves = jax.tree.leaves  # As published it calls this, which JAX has dropped.
    script = runpy.run_path(str(folder / "transf_qmix.py"))
    config = read(folder / "config/alg/transf_qmix_mpe.yaml") | {"TEST_INTERVAL": 10**7}
    env, _ = script["env_from_config"](config)
    run_jaxmarl(script["make_train"](config, env), config["NUM_ENVS"] * config["NUM_STEPS"])


def jaxmarl_ippo(checkout: Path) -> None:
    folder = checkout / "baselines/IPPO"
    script = runpy.run_path(str(folder / "ippo_rnn_mpe.py"))
    config = read(folder / "config/ippo_rnn_mpe.yaml")
    run_jaxmarl(script["make_train"](config), config["NUM_ENVS"] * config["NUM_STEPS"])


def purejaxql_pqn(checkout: Path) -> None:
    folder = checkout / "purejaxql"
    script = runpy.run_path(str(folder / "pqn_minatar.py"))
    config = read(folder / "config/alg/pqn_minatar.yaml")
    config |= {"ENV_NAME": "Breakout-MinAtar", "TEST_DURING_TRAINING": False}
    config["WANDB_MODE"] = "offline"
    run_jaxmarl(script["make_train"](config), config["NUM_ENVS"] * config["NUM_STEPS"])


def xland_ppo(checkout: Path) -> None:
    """It logs nothing while it trains, so its whole one-rollout run is called again and again."""
    folder = checkout / "training"
    steps = 256 * 16
    sys.path.insert(0, str(folder))
    allow_array_defaults()
    script = runpy.run_path(str(folder / "train_single_task.py"))
    sizes = {"rnn_hidden_dim": 128, "head_hidden_dim": 128, "num_envs": 256, "num_minibatches": 4}
    config = script["TrainConfig"](total_timesteps=steps, eval_episodes=2, **sizes)
    key, env, parameters, memory, state = script["make_states"](config)
    count = jax.local_device_count()
    replicated = jax.tree.map(lambda x: jax.numpy.stack([x] * count), (state, memory))
    arguments = (jax.random.split(key, count), *replicated)
    train = compiled(script["make_train"](env, parameters, config), *arguments)
    done = 0
    while turns.tick(done):
        jax.block_until_ready(train(*arguments))
        done += steps
    turns.leave()


def sb3_ppo(*, wide: bool) -> None:
    """Train SB3's PPO with its environments in one process, which is faster on CartPole."""
    import torch
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    network = {"lstm_hidden_size": 64, "net_arch": [64], "activation_fn": torch.nn.ReLU}
    zoo = {"n_steps": 32, "batch_size": 256, "n_epochs": 20, "learning_rate": 1e-3}
    zoo |= {"gamma": 0.98, "gae_lambda": 0.8, "policy_kwargs": network}
    envs = make_vec_env("CartPole-v1", 8, seed=0)
    run_sb3(RecurrentPPO("MlpLstmPolicy", envs, seed=0, device="cpu", **{} if wide else zoo))


def sbx_ppo() -> None:
    from sbx import PPO
    from stable_baselines3.common.env_util import make_vec_env

    envs = make_vec_env("CartPole-v1", 32, seed=0)
    sizes = {"n_steps": 32, "batch_size": 256, "n_epochs": 4}
    run_sb3(PPO("MlpPolicy", envs, seed=0, learning_rate=1e-3, **sizes))


def run_sb3(model: Any) -> None:
    """Train a model with SB3's interface, one rollout at a time. The first includes compiling."""
    began = time.perf_counter()
    model.learn(1)
    turns.compile_seconds = time.perf_counter() - began
    while turns.tick(model.learn(1, reset_num_timesteps=False).num_timesteps):
        pass
    turns.leave()


if __name__ == "__main__":
    work = sys.argv[1]
    checkout = Path(sys.argv[2])
    if "cartpole" in work:
        sb3_ppo(wide=work.endswith("wide"))
    elif work == "ppo-gym":
        sbx_ppo()
    elif work == "pqn-minatar":
        purejaxql_pqn(checkout)
    elif work == "ppo-xland":
        xland_ppo(checkout)
    elif work == "ippo-spread":
        jaxmarl_ippo(checkout)
    elif work == "transfqmix-spread":
        jaxmarl_transfqmix(checkout)
    else:
        jaxmarl_q(checkout, *work.split("-"))
