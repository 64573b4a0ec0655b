"""Whole episodes: the one way in which evaluation, cross-play and video play them."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from covey.core.settings import Count, JsonDict, Settings
from covey.devices.mesh import DeviceMesh
from covey.envs.host.env import HostTask
from covey.envs.task import Task
from covey.networks.policy import AbstractPolicy
from covey.rollouts.compiled import JaxCollector
from covey.rollouts.host import HostCollector
from covey.rollouts.protocol import Collector, EpisodeStats, OnFrame
from covey.rollouts.streams import FILMING, SCORING, Draw


class EvalConfig(Settings):
    points: Count = 20
    """Evaluations in a run, evenly spaced. The last is at its end."""
    episodes: Count = 128
    """Episodes in each. The final and the absolute score take ten times as many."""
    metric: str = "return"
    """What the best policy has most of: return, or one of the environment's metrics."""
    greedy: bool = False
    """PPO: take the likeliest action, not a sample. Q-learning is always scored greedily."""


def make_collector(task: Task) -> Collector:
    return HostCollector(task) if isinstance(task, HostTask) else JaxCollector(task)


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
        self.collector, self._batch = make_collector(task.for_evaluation()), config.episodes
        self.collector.prepare_episodes(mesh, like, config.episodes, config.greedy, show)
        self.play, self.close = self.collector.episodes, self.collector.close

    def score(self, policy: AbstractPolicy, seed: int, episodes: int | None = None) -> JsonDict:
        """The final evaluation, on episodes that played no part in choosing the best policy."""
        episodes = episodes or 10 * self._batch
        rounds = [
            self.play(policy, Draw(seed, SCORING, i)) for i in range(-(-episodes // self._batch))
        ]
        return summarise(jax.tree.map(lambda *x: np.concatenate(x, axis=1)[:, :episodes], *rounds))


def film(
    task: Task, policy: AbstractPolicy, episode: int, steps: int, greedy: bool
) -> list[tuple[Any, float]]:
    """The picture and team reward of an episode's reset and of each step, up to `steps`."""
    spec, frames = replace(task.spec, horizon=min(task.spec.horizon, steps)), []
    task, mesh = replace(task, spec=spec, horizon_known=True), DeviceMesh(1, 1, local_only=True)
    policy, config = mesh.stack([policy]), EvalConfig(episodes=1, greedy=greedy)
    with closing(Evaluator(task, mesh, policy, config, lambda *x: frames.append(x))) as evaluator:
        evaluator.play(policy, Draw(0, FILMING, episode))
    return frames


def seed_means(stats: EpisodeStats) -> dict[str, Float[np.ndarray, "seed ..."]]:
    return {name: values.mean(1, dtype=np.float64) for name, values in stats.items()}


def summarise(stats: EpisodeStats) -> dict[str, Any]:
    """An evaluation as it is reported. The standard error is over seeds, never over episodes."""
    means = seed_means(stats)
    returns, lengths = means.pop("return"), means.pop("episode_length")
    error = returns.std(ddof=1) / np.sqrt(len(returns)) if len(returns) > 1 else None
    return {
        "return": returns.mean().item(),
        "returns": returns.tolist(),
        "standard_error": None if error is None else error.item(),
        "episode_length": lengths.mean().item(),
        "episodes": stats["return"].shape[1],
        "agent_returns": means.pop("agent_returns").mean(0).tolist(),
        "metrics": {name: values.mean().item() for name, values in means.items()},
        "metrics_by_seed": {name: values.tolist() for name, values in means.items()},
    }
