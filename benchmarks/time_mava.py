"""Train one of Mava's systems in turns (see turns.py): time_mava.py WORK CHECKOUT

It calls Mava's own compiled update with its own settings, on continuous Spread. Packages that only
its other tasks and its loggers need are not imported.
"""

import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

import hydra
import jax
from omegaconf import OmegaConf
from turns import Turns

UNUSED = (
    "brax brax.envs gigastep gigastep.gigastep_env jaxmarl.environments.mabrax marl_eval "
    "marl_eval.json_tools matrax matrax.env neptune neptune.utils tensorboard_logger"
)


def configured(checkout: Path, system: str, *overrides: str) -> Any:
    with hydra.initialize_config_dir(str(checkout / "mava/configs/default"), version_base="1.2"):
        search = f"hydra.searchpath=[file://{checkout}/mava/configs]"
        config = hydra.compose(system, [search, "env=mpe", *overrides])
    OmegaConf.set_struct(config, False)
    return config


def sable(checkout: Path) -> tuple[Callable, Any, int]:
    script = importlib.import_module("mava.systems.sable.anakin.rec_sable")
    config = configured(checkout, "rec_sable", "+system.num_updates_per_eval=1")
    env, _ = script.environments.make(config)
    learn, _, state = script.learner_setup(env, jax.random.split(jax.random.PRNGKey(0)), config)
    steps = config.system.rollout_length * config.system.update_batch_size * config.arch.num_envs
    return lambda state: learn(state).learner_state, state, steps


def masac(checkout: Path) -> tuple[Callable, Any, int]:
    """Set up MASAC with one update of the actor for each update of the critics, as in covey."""
    script = importlib.import_module("mava.systems.sac.anakin.ff_masac")
    config = configured(
        checkout, "ff_masac", "system.policy_update_delay=1", "+system.scan_steps=4"
    )
    config.arch.n_devices = 1
    script.MavaLogger = MagicMock()
    (env, _), networks, optimisers, replay, state, entropy, *_ = script.init(config)
    explore, update = script.make_update_fns(config, env, networks, optimisers, replay, entropy)
    steps = config.system.scan_steps * config.system.rollout_length * config.arch.num_envs
    return lambda state: update(state)[0], explore(state)[0], steps


if __name__ == "__main__":
    work = sys.argv[1]
    checkout = Path(sys.argv[2])
    sys.path.insert(0, str(checkout))
    sys.modules |= {name: MagicMock() for name in UNUSED.split()}
    turns = Turns()
    began = time.perf_counter()
    done = 0
    update, state, steps = (sable if "sable" in work else masac)(checkout)
    state = jax.block_until_ready(update(state))
    turns.compile_seconds = time.perf_counter() - began
    while turns.tick(done):
        state = jax.block_until_ready(update(state))
        done += steps
    turns.leave()
