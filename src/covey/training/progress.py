"""What the loop keeps between chunks: the metrics not yet logged, and each seed's best policy."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from covey.core.settings import JsonDict
from covey.maths.arrays import Arrays
from covey.maths.averages import Mean, Metrics
from covey.maths.batching import Tree, take
from covey.planning.plan import RunPlan
from covey.policies.policy import AbstractPolicy


def means_of(arrays: Mapping[str, Any], prefix: str = "") -> Metrics:
    """Rebuild the means that are stored in `arrays` as PREFIX + NAME/total and NAME/weight."""
    means = {}
    for key, total in arrays.items():
        if key.startswith(prefix) and key.endswith("/total"):
            name = key.removeprefix(prefix).removesuffix("/total")
            means[name] = Mean(total, arrays[f"{prefix}{name}/weight"])
    return means


@dataclass
class MetricsAccumulator:
    """The sums of each seed's training metrics since the last line of the log."""

    sums: Metrics

    def add(self, metrics: Metrics) -> None:
        """Add a chunk's metrics, whose axes begin with [seed, rollout]."""
        for name, chunk in metrics.items():
            so_far = self.sums.get(name)
            if so_far is None:
                so_far = Mean(*jax.tree.map(lambda x: np.zeros_like(x[:, 0]), chunk))
            total = _add_in_order(so_far.total, chunk.total)
            weight = _add_in_order(so_far.weight, chunk.weight)
            self.sums[name] = Mean(total, weight)

    def flush_rows(
        self, step: int, scores: Arrays, failed: Bool[np.ndarray, " seed"], first_seed: int = 0
    ) -> list[JsonDict]:
        """Return each seed's line of the log, with any evaluation `scores`, and reset the sums."""
        rows = []
        for seed, has_failed in enumerate(failed):
            row: JsonDict = {"step": step, "seed": first_seed + seed}
            if has_failed:
                row["failed"] = True
            else:
                row |= self._means(seed)
                if scores and not skipped_seeds(scores)[seed]:
                    row |= {f"eval/{name}": means[seed].tolist() for name, means in scores.items()}
            rows.append(row)
        self.sums = {}
        return rows

    def _means(self, seed: int) -> JsonDict:
        """Return one seed's means. A metric with no samples is left out."""
        means = {}
        for name, mean in sorted(self.sums.items()):
            if mean.weight[seed].any():
                means[name] = _json_value(take(mean, seed))
        means["train/episodes"] = int(self.sums["train/return"].weight[seed])
        return means


def _add_in_order(so_far: Any, by_rollout: Any) -> Any:
    """Add rollouts one by one, so that rounding does not depend on where chunks were cut."""
    return np.concatenate([so_far[:, None], by_rollout], axis=1).cumsum(1)[:, -1]


def _json_value(mean: Mean) -> Any:
    """Return a mean as a number or a list, with None wherever it has no samples."""
    has_samples = mean.weight > 0
    value = mean.total / np.where(has_samples, mean.weight, 1)
    return np.where(has_samples, value, np.array(None)).tolist()


def skipped_seeds(scores: Arrays) -> Bool[np.ndarray, " seed"]:
    """Return which seeds skipped an evaluation, because their budgets were too small."""
    return np.isnan(scores["episode_length"])


def objective_scores(scores: Arrays, plan: RunPlan) -> Float[np.ndarray, "seed ..."]:
    """Return the scores that pick the best policy, negated if less is better.

    They have a second axis if each learning group has an objective of its own.
    """
    objectives = [scores[name] for name in plan.objectives.values()]
    score = np.stack(objectives, axis=1) if len(objectives) > 1 else objectives[0]
    return plan.experiment.eval.sign * score


class BestPolicy(NamedTuple):
    """Each seed's best policy so far, with its score and its step (0 before any evaluation).

    If several groups learn against each other, each group's part of the policy is chosen
    separately. `score` and `step` then have the axes [seed, group].
    """

    policy: Any
    score: Float[np.ndarray, "seed ..."]
    step: Int[np.ndarray, "seed ..."]

    @staticmethod
    def unscored(policy: AbstractPolicy, plan: RunPlan, seeds: int | None = None) -> "BestPolicy":
        seeds = seeds or plan.experiment.seeds
        groups = len(plan.objectives)
        shape = (seeds, groups) if groups > 1 else seeds
        return BestPolicy(policy, np.full(shape, -np.inf), np.zeros(shape, np.int64))

    @property
    def latest(self) -> Int[np.ndarray, " seed"]:
        """The step of each seed's best policy, or of the newest of its parts."""
        return self.step.reshape(len(self.step), -1).max(1)

    def consider(
        self,
        policy: Any,
        score: Float[np.ndarray, "seed ..."],
        step: int,
        excluded: Bool[np.ndarray, " seed"],
        groups: Sequence[str],
    ) -> "BestPolicy":
        """Return the best policies after an evaluation. Seeds that are `excluded` keep theirs."""
        score = np.nan_to_num(score, nan=-np.inf)
        if score.ndim == 1:
            improved = (score >= self.score) & ~excluded
            policy = select_by_seed(improved, policy, self.policy)
        else:
            improved = (score >= self.score) & ~excluded[:, None]
            parts = dict(policy.parts)
            for group, seeds in zip(groups, improved.T, strict=True):
                parts[group] = select_by_seed(seeds, parts[group], self.policy.parts[group])
            policy = eqx.tree_at(lambda joint: joint.parts, policy, parts)
        best_score = np.where(improved, score, self.score)
        best_step = np.where(improved, step, self.step)
        return BestPolicy(policy, best_score, best_step)


def select_by_seed(mask: Bool[np.ndarray, " seed"], chosen: Tree, other: Tree) -> Tree:
    """Return `chosen` for the seeds in `mask`, and `other` for the rest, as NumPy arrays."""
    # Transposing puts the seed axis last, where the mask broadcasts.
    return jax.tree.map(lambda a, b: np.where(mask, a.T, b.T).T, chosen, other)
