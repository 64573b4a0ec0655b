"""`check_algorithm`, which tests an algorithm on tiny tasks for the abilities that it declares."""

import math
import tempfile
import warnings
from collections.abc import Sequence
from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from covey.config.experiment import Experiment
from covey.config.loading import Recipe, load_experiment
from covey.config.registry import find_algorithm
from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.core.spec import Continuous, Discrete
from covey.diagnostics.network import check_network
from covey.diagnostics.probes import GAMMA, PROBES, Probe, Stage, stack_stages
from covey.envs.config import OBJECT_ID
from covey.envs.options import match
from covey.learning.base import Algorithm
from covey.rollouts.jax_collector import play_episodes
from covey.training.launch import resume, train
from covey.training.monitor import Monitor, MonitorWrapper
from covey.training.trainer import Trainer

SEEDS = 3
EPISODES = 128
PASS_MARK = 0.95


def check_algorithm(
    algorithm: Recipe, overrides: Sequence[str] = (), /, *, only: Sequence[str] | str = ()
) -> dict[str, float]:
    """Train on a tiny task for each ability, and raise an `InputError` that names any that fail.

    Args:
        algorithm: The algorithm's class, or anything else that `covey.train` takes.
        overrides: Changes to its settings. Each task gets 50,000 `total_steps` by default.
        only: The abilities to test, whether or not the algorithm declares them. By default, all
            that it declares are tested.

    Returns:
        For each ability, the fraction of episodes without a wrong move, as the median of three
        seeds.
    """
    experiment = load_experiment(algorithm, total_steps=50_000, env={"id": OBJECT_ID})
    experiment = load_experiment(experiment, overrides, algo={"gamma": GAMMA})
    algorithm_class = find_algorithm(experiment.algo.name)
    if isinstance(only, str):
        only = [only]
    names = only or _declared_abilities(algorithm_class)
    abilities = [match(name, [*PROBES, "resume"], "abilities") for name in names]

    score_seed = jax.jit(partial(_train_and_score, experiment), static_argnums=(2, 3))
    scores = {}
    failures = []
    for ability in dict.fromkeys(abilities):
        probe = PROBES["memory" if ability == "resume" else ability]
        stages = stack_stages(probe.stages)
        continuous = ability == "continuous" or Discrete not in algorithm_class.actions
        if ability == "memory" and experiment.algo.network.factory is not None:
            check_network(experiment, env=Probe(stages, probe.agents, continuous))
        if ability == "resume":
            problem = _resume_problem(experiment, Probe(stages, probe.agents, continuous))
            scores[ability] = 0.0 if problem else 1.0
        else:
            by_seed = [score_seed(stages, seed, probe.agents, continuous) for seed in range(SEEDS)]
            scores[ability] = float(np.median(by_seed))
            problem = f"{scores[ability]:.0%} of episodes were right. {probe.advice}"
        if scores[ability] < PASS_MARK:
            failures.append(f"  {ability}: {problem}")

    if failures:
        heading = f"{experiment.algo.name} fails {len(failures)} of {len(scores)} checks."
        raise InputError("\n".join([heading, *failures]))
    return scores


def _declared_abilities(algorithm: type[Algorithm]) -> list[str]:
    abilities = list(algorithm.abilities)
    if algorithm.team:
        abilities.append("team")
    if Continuous in algorithm.actions:
        abilities.append("continuous")
    return abilities


def _train_and_score(
    experiment: Experiment, stages: Stage, seed: Array, agents: int, continuous: bool
) -> Float[Array, ""]:
    """Train on a probe, and return the fraction of greedy episodes that have no wrong move.

    The score is 0 if an illegal move was made during training.
    """
    trainer = Trainer(experiment, Probe(stages, agents, continuous))
    train_key, play_key = jax.random.split(jax.random.key(seed))
    state, metrics = jax.lax.scan(
        lambda state, _: trainer.update(state),
        trainer.init(train_key),
        length=experiment.total_rollouts,
    )
    reset_keys, play_keys = jax.random.split(play_key, (2, EPISODES))
    results = play_episodes(trainer.task, trainer.policy(state), reset_keys, play_keys, greedy=True)
    moved_illegally = metrics["train/illegal/mean"].total.any()
    return jnp.where(moved_illegally, 0, (results["wrong/mean"] == 0).mean())


class _StopHalfway(MonitorWrapper):
    """A monitor that interrupts a run once half its steps are done."""

    steps = 0

    def progressed(self, steps: int, rows: list[JsonDict]) -> None:
        self.steps = steps

    def should_stop(self) -> bool:
        return 2 * self.steps >= self.experiment.total_steps


def _resume_problem(experiment: Experiment, env: Probe) -> str | None:
    """Compare a run that stops and resumes with one that does not, in two shards if possible.

    Return a description of what is wrong, or None.
    """
    shards = math.gcd(2, *experiment.algo.divisible.values())
    start = partial(train, experiment, env=env, shards=shards, eval={"points": 2, "episodes": 4})
    with (
        tempfile.TemporaryDirectory() as folder,
        warnings.catch_warnings(record=True, action="always") as caught,
    ):
        unbroken = start(out=f"{folder}/unbroken")
        stopped = start(out=f"{folder}/resumed", monitor=_StopHalfway(Monitor()))
        resumed = resume(stopped.path, env=env)
        same_log = unbroken.metrics() == resumed.metrics()
        if not (same_log and eqx.tree_equal(unbroken.policy(), resumed.policy())):
            return (
                "A resumed run ends differently. Is everything that changes kept in the state, and "
                "does all randomness come from the keys?"
            )
        assert unbroken.result is not None
        if unbroken.evaluate(env=env)["returns"] != unbroken.result["returns"]:
            return (
                "The saved policy scores differently. Does make_policy build the same kind of "
                "policy as the method policy returns?"
            )
    for warning in caught:
        if "shards of a seed" in str(warning.message):  # Training warns if they drift apart.
            return str(warning.message)
    return None
