"""Whole episodes: the one way in which evaluation, cross-play and video play them."""

import math
from collections.abc import Collection
from contextlib import closing
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.devices.mesh import DeviceMesh
from covey.envs.python.env import PythonTask
from covey.envs.task import Task
from covey.evaluation.config import MOST_EPISODES, EvalConfig
from covey.policies.joint import runs_users_code
from covey.policies.policy import AbstractPolicy, sits
from covey.rollouts.episodes import outcomes
from covey.rollouts.jax_collector import JaxCollector
from covey.rollouts.keys import FILMING, SCORING, EpisodeKey
from covey.rollouts.protocol import Collector, EpisodeStats, OnFrame
from covey.rollouts.python_collector import PythonCollector

FINAL_ROUNDS = 10


def make_collector(task: Task) -> Collector:
    return PythonCollector(task) if isinstance(task, PythonTask) else JaxCollector(task)


def runs_in_workers(task: Task) -> bool:
    """Say whether worker processes step a task, so that each step and environment has a cost."""
    return isinstance(task, PythonTask)


class Evaluator:
    """Plays `config.episodes` episodes at a time with each seed's policy, in copies of its own."""

    def __init__(
        self,
        task: Task,
        mesh: DeviceMesh,
        like: AbstractPolicy,
        config: EvalConfig,
        show: OnFrame | None = None,
    ) -> None:
        whole = like.lineups * mesh.shards if like.lineups > 1 else 1
        self.collector = make_collector(task.for_evaluation())
        self._batch = -(-config.episodes // whole) * whole
        if mesh.key and not show and not runs_users_code(like):
            mesh = replace(mesh, key=f"{mesh.key} {self._batch} {config.greedy}")
        else:
            mesh = replace(mesh, key=None)
        self.collector.prepare_episodes(mesh, like, self._batch, config.greedy, show)
        self.rotation = like.rotation if task.spec.opposed else ()
        self.close = self.collector.close

    def play(
        self, policy: AbstractPolicy, draw: EpisodeKey, most: ArrayLike = math.inf
    ) -> EpisodeStats:
        """Play one batch, or `most` episodes of it. `most` may have a count for each seed.

        Where opposed agents have several policies, the return is that of the one on trial.
        """
        counts = np.minimum(most, self._batch).astype(int)
        return _mask_unplayed(self._play(policy, draw, counts), counts)

    def score(
        self, policy: AbstractPolicy, seed: int, episodes: ArrayLike | None = None
    ) -> EpisodeStats:
        """The final evaluation, on episodes that played no part in choosing the best policy."""
        counts = np.asarray(FINAL_ROUNDS * self._batch if episodes is None else episodes)
        if episodes is not None and counts.max() > (most := 2 * FINAL_ROUNDS * MOST_EPISODES):
            raise InputError(f"episodes: should be at most {most}, not {counts.max()}.")
        rounds = [
            self._play(policy, EpisodeKey(seed, SCORING, i), np.clip(counts - done, 0, self._batch))
            for i, done in enumerate(range(0, counts.max(), self._batch))
        ]
        return _mask_unplayed(jax.tree.map(lambda *x: np.concatenate(x, axis=1), *rounds), counts)

    def _play(
        self, policy: AbstractPolicy, draw: EpisodeKey, counts: Int[np.ndarray, "#seed"]
    ) -> EpisodeStats:
        if isinstance(self.collector, PythonCollector):
            stats = self.collector.episodes(policy, draw, counts)
        else:  # A compiled batch costs the same, however many of its episodes are wanted.
            stats = self.collector.episodes(policy, draw, int(counts.max()))
        if self.rotation:
            returns = stats["agent_returns"]
            stats |= outcomes(returns, sits(self.rotation, *returns.shape[1:]))
        return stats


def _mask_unplayed(stats: EpisodeStats, counts: Int[np.ndarray, "#seed"]) -> EpisodeStats:
    """If seeds played unequally many episodes, return masked arrays that hold only those."""
    if counts.min() == counts.max():
        return stats
    unplayed = np.arange(counts.max()) >= counts[:, None]
    masked: EpisodeStats = {}
    for name, values in stats.items():
        masked[name] = np.ma.masked_array(values)
        masked[name][unplayed] = np.ma.masked
    return masked


def partners_evaluator(
    task: Task, mesh: DeviceMesh, team: AbstractPolicy, config: EvalConfig, by_side: bool
) -> Evaluator:
    """Return an evaluator for a policy with its pool. Unless `by_side`, it scores the sum."""
    evaluator = Evaluator(task, mesh, team, config)
    if not by_side:
        evaluator.rotation = ()
    return evaluator


def film(
    task: Task, policy: AbstractPolicy, episode: int, steps: int, greedy: bool
) -> list[tuple[Any, Float[np.ndarray, " 1+agent"]]]:
    """What `OnFrame` takes, of an episode's reset and of each step, up to `steps`."""
    spec, frames = replace(task.spec, horizon=min(task.spec.horizon, steps)), []
    task, mesh = replace(task, spec=spec, horizon_known=True), DeviceMesh(1, 1, local_only=True)
    policy, config = mesh.stack([policy]), EvalConfig(episodes=1, greedy=greedy)
    with closing(Evaluator(task, mesh, policy, config, lambda *x: frames.append(x))) as evaluator:
        evaluator.play(policy, EpisodeKey(0, FILMING, episode))
    return frames


def seed_means(stats: EpisodeStats) -> dict[str, Float[np.ndarray, "seed ..."]]:
    """Return each seed's means over its episodes. They are NaN for a seed that played none."""
    return {
        name: np.ma.filled(values, 0).sum(1, dtype=np.float64) / _played(values)
        for name, values in stats.items()
    }


def _played(values: Float[np.ndarray, "seed episode ..."]) -> Float[np.ndarray, "seed ..."]:
    counts = np.ma.count(values, axis=1)
    return np.where(counts > 0, counts, np.nan)


def summarise(stats: EpisodeStats, failed: Collection[int] = ()) -> JsonDict:
    """An evaluation as it is reported. The standard error is over seeds, never over episodes.

    A seed that `failed` has null for a score, and is in no mean. "episodes" is the fewest that a
    seed played.
    """
    means = seed_means(stats)
    live = np.array([seed not in failed for seed in range(len(means["return"]))])
    by_seed = {
        k: np.where(live, x, np.array(None)).tolist() for k, x in means.items() if x.ndim == 1
    }
    overall = {name: values[live].mean(0).tolist() for name, values in means.items()}
    returns, metrics = (
        means["return"][live],
        [k for k in by_seed if k not in ("return", "episode_length")],
    )
    error = returns.std(ddof=1) / np.sqrt(len(returns)) if len(returns) > 1 else None
    episodes = np.ma.count(stats["return"], axis=1).tolist()
    summary = {
        "return": overall["return"],
        "returns": by_seed["return"],
        "standard_error": None if error is None else error.item(),
        "episode_length": overall["episode_length"],
        "episode_lengths": by_seed["episode_length"],
        "episodes": min(episodes),
        "agent_returns": overall["agent_returns"],
        "metrics": {name: overall[name] for name in metrics},
        "metrics_by_seed": {name: by_seed[name] for name in metrics},
        "failed_seeds": sorted(failed),
    }
    if min(episodes) < max(episodes):
        summary["episodes_by_seed"] = episodes
    return summary
