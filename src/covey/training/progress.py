"""What the host keeps between chunks: metrics not yet logged, and each seed's best policy."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from covey.core.settings import JsonDict
from covey.maths.averages import Mean, Metrics
from covey.maths.batching import Tree, take
from covey.planning.plan import RunPlan
from covey.policies.policy import AbstractPolicy


def means_of(arrays: Mapping[str, Any], prefix: str = "") -> Metrics:
    """The means whose parts are among `arrays`, as PREFIX NAME/total and PREFIX NAME/weight."""
    totals = filter(None, (re.fullmatch(f"({prefix}(.+))/total", name) for name in arrays))
    return {m[2]: Mean(arrays[m[0]], arrays[f"{m[1]}/weight"]) for m in totals}


@dataclass
class MetricsAccumulator:
    """Sums with a leading seed axis."""

    sums: Metrics

    def add(self, metrics: Metrics) -> None:
        """Add rollouts one by one, so that the sums do not depend on where chunks were cut."""

        def add_in_order(sums: Any, rollouts: Any) -> Any:
            return np.concatenate([sums[:, None], rollouts], axis=1).cumsum(1)[:, -1]

        for name, new in metrics.items():
            old = self.sums.get(name) or [np.zeros_like(part[:, 0]) for part in new]
            self.sums[name] = Mean(*map(add_in_order, old, new))

    def flush(self) -> list[JsonDict]:
        """Each seed's means since the last flush. A metric with no samples is left out."""
        sums, self.sums = sorted(self.sums.items()), {}
        episodes = dict(sums)["train/return"].weight
        return [
            {name: _divide(take(m, seed)) for name, m in sums if m.weight[seed].any()}
            | {"train/episodes": int(count)}
            for seed, count in enumerate(episodes)
        ]


class BestPolicy(NamedTuple):
    """Each seed's, with its score and the step that it is from: 0 before any evaluation.

    Where several sides learn, each has its own score and step, and its own part of the policy.
    """

    policy: Any
    score: Float[np.ndarray, "seed ..."]
    step: Int[np.ndarray, "seed ..."]

    @staticmethod
    def unscored(policy: AbstractPolicy, plan: RunPlan) -> "BestPolicy":
        sides = len(plan.objectives)
        shape = (plan.experiment.seeds, sides) if sides > 1 else plan.experiment.seeds
        return BestPolicy(policy, np.full(shape, -np.inf), np.zeros(shape, np.int64))

    @property
    def latest(self) -> Int[np.ndarray, " seed"]:
        """The step of its newest part."""
        return self.step.reshape(len(self.step), -1).max(1)

    def consider(
        self,
        policy: Any,
        score: Float[np.ndarray, "seed ..."],
        step: int,
        failed: np.ndarray,
        sides: Sequence[str],
    ) -> "BestPolicy":
        """Take `policy` where it has matched or beaten the best so far."""
        score = np.nan_to_num(score, nan=-np.inf)
        better = (score >= self.score).T & ~failed
        if score.ndim == 1:
            policy = by_seed(better, policy, self.policy)
        else:
            parts = {
                side: by_seed(own, policy.parts[side], self.policy.parts[side])
                for side, own in zip(sides, better, strict=True)
            }
            policy = eqx.tree_at(lambda joint: joint.parts, policy, policy.parts | parts)
        taken = (np.where(better.T, *pair) for pair in ((score, self.score), (step, self.step)))
        return BestPolicy(policy, *taken)


def by_seed(mask: Bool[np.ndarray, " seed"], chosen: Tree, other: Tree) -> Tree:
    """`select`, on the host."""
    return jax.tree.map(lambda a, b: np.where(mask, a.T, b.T).T, chosen, other)


def _divide(mean: Mean) -> Any:
    """For the log, where a mean of nothing is null."""
    total, weight = mean
    return np.where(weight > 0, total / np.where(weight > 0, weight, 1), np.array(None)).tolist()
