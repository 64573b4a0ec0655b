"""Holding an algorithm to the abilities that it declares."""

import math
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array

from covey.config.experiment import Experiment
from covey.config.loading import Recipe, load_experiment
from covey.config.registry import find_algorithm
from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.core.spec import Continuous, Discrete
from covey.diagnostics.probes import GAMMA, PROBES, Probe, Stage, table
from covey.envs.config import OBJECT_ID
from covey.envs.options import match
from covey.rollouts.jax_collector import play_episodes
from covey.training.launch import resume, train
from covey.training.monitor import Monitor, MonitorWrapper
from covey.training.trainer import Trainer

SEEDS, EPISODES, PASS = 3, 128, 0.95


def check_algorithm(
    algorithm: Recipe, overrides: Sequence[str] = (), /, *, only: Sequence[str] | str = ()
) -> dict[str, float]:
    """Train on a tiny task for each ability, and raise an `InputError` that names those failed.

    Args:
        algorithm: Its class, or anything else that `covey.train` takes.
        overrides: Changes to its settings. Each task gets 50,000 `total_steps` by default.
        only: Try these abilities, declared or not, and no others.

    Returns:
        For each ability, the share of episodes played rightly, by the median of three seeds.
    """
    experiment = load_experiment(algorithm, total_steps=50_000, env={"id": OBJECT_ID})
    experiment = load_experiment(experiment, overrides, algo={"gamma": GAMMA})
    kind, known = find_algorithm(experiment.algo.name), [*PROBES, "resume"]
    declared = [
        *kind.abilities,
        *["team"] * kind.team,
        *["continuous"] * (Continuous in kind.actions),
    ]
    only = [only] if isinstance(only, str) else only
    wanted = [match(name, known, "abilities") for name in only or declared]
    trial = jax.jit(partial(_trial, experiment), static_argnums=(2, 3))
    scores, faults = {}, []
    for name in dict.fromkeys(wanted):
        advice, stages = PROBES.get(name, PROBES["memory"])
        agents = 2 if name in ("credit", "team") else 1
        continuous = name == "continuous" or Discrete not in kind.actions
        if name == "resume":
            advice = _resume_fault(experiment, Probe(table(stages), agents, continuous))
            scores[name] = float(not advice)
        else:
            shares = [trial(table(stages), seed, agents, continuous) for seed in range(SEEDS)]
            scores[name] = float(np.median(shares))
            advice = f"{scores[name]:.0%} of episodes were right. {advice}"
        faults += [f"\n  {name}: {advice}"] * (scores[name] < PASS)
    if faults:
        raise InputError(
            f"{experiment.algo.name} fails {len(faults)} of {len(scores)} checks.{''.join(faults)}"
        )
    return scores


def _trial(
    experiment: Experiment, stages: Stage, seed: Array, agents: int, continuous: bool
) -> Array:
    """The share of greedy episodes with no wrong move; or 0, if training took an illegal one."""
    trainer = Trainer(experiment, Probe(stages, agents, continuous))
    train_key, play_key = jax.random.split(jax.random.key(seed))
    state, metrics = jax.lax.scan(
        lambda state, _: trainer.update(state),
        trainer.init(train_key),
        length=experiment.total_rollouts,
    )
    keys = jax.random.split(play_key, (2, EPISODES))
    wrong = play_episodes(trainer.task, trainer.policy(state), *keys, greedy=True)["wrong/mean"]
    return (wrong == 0).mean() * ~metrics["train/illegal/mean"].total.any()


class _StopHalfway(MonitorWrapper):
    steps = 0

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        self.steps = steps

    def should_stop(self) -> bool:
        return 2 * self.steps >= self.experiment.total_steps


def _resume_fault(experiment: Experiment, env: Probe) -> str:
    """What is wrong with a run in two shards that stops and resumes; or nothing."""
    shards = math.gcd(2, *experiment.algo.divisible.values())
    start = partial(train, experiment, env=env, shards=shards, eval={"points": 2, "episodes": 4})
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        whole = start(out=f"{folder}/whole")
        parts = resume(start(out=f"{folder}/parts", monitor=_StopHalfway(Monitor())).path, env=env)
        if whole.metrics() != parts.metrics() or not eqx.tree_equal(whole.policy(), parts.policy()):
            return "A resumed run ends otherwise. Is all memory in the state, all chance from keys?"
        if whole.evaluate(env=env)["returns"] != (whole.result or {})["returns"]:
            return "The saved policy scores otherwise. Does make_policy build what policy gives?"
    return next((str(x.message) for x in caught if "shards of a seed" in str(x.message)), "")
