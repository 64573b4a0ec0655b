"""What the host keeps between chunks: figures not yet logged, and each seed's best policy."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int

from covey.core.averages import Mean, Means
from covey.core.batching import take
from covey.networks.policy import Policy
from covey.training.arrays import Arrays, by_name, fill
from covey.training.folder import Record
from covey.training.programs import Scores


@dataclass
class Ledger:
    """It is checkpointed with the state. All its arrays have a leading seed axis."""

    best: Policy
    best_score: Float[np.ndarray, " seed"]
    best_step: Int[np.ndarray, " seed"]
    seconds: float = 0.0
    tally: Means = field(default_factory=dict)

    @staticmethod
    def begin(policy: Policy, seeds: int) -> "Ledger":
        return Ledger(policy, np.full(seeds, -np.inf), np.zeros(seeds, np.int64))

    def add(self, figures: Means) -> None:
        """Add rollouts one by one, so that the sums do not depend on where chunks were cut."""

        def add_in_order(sums: Any, rollouts: Any) -> Any:
            return np.concatenate([sums[:, None], rollouts], axis=1).cumsum(1)[:, -1]

        for name, new in figures.items():
            old = self.tally.get(name) or [np.zeros_like(part[:, 0]) for part in new]
            self.tally[name] = Mean(*map(add_in_order, old, new))

    def flush(self) -> list[Record]:
        """Each seed's means since the last flush. A figure with no samples is left out."""
        tally, self.tally = sorted(self.tally.items()), {}
        episodes = dict(tally)["train/return"].weight
        return [
            {name: _divide(take(m, seed)) for name, m in tally if m.weight[seed].any()}
            | {"train/episodes": int(count)}
            for seed, count in enumerate(episodes)
        ]

    def consider(self, policy: Policy, score: Float[np.ndarray, " seed"], step: int) -> None:
        """Keep `policy` for the seeds where it has matched or beaten the best so far."""
        score = np.nan_to_num(score, nan=-np.inf)
        better = score >= self.best_score
        self.best = jax.tree.map(
            lambda new, old: np.where(better, new.T, old.T).T, policy, self.best
        )
        self.best_score = np.where(better, score, self.best_score)
        self.best_step = np.where(better, step, self.best_step)

    def to_arrays(self) -> Arrays:
        return {name: np.asarray(x) for name, x in by_name({"ledger": vars(self)}).items()}

    @staticmethod
    def from_arrays(arrays: Mapping[str, Any], like: Policy) -> "Ledger":
        totals = filter(None, (re.fullmatch("(ledger/tally/(.+))/total", name) for name in arrays))
        return Ledger(
            best=fill(like, arrays, "ledger/best/"),
            best_score=arrays["ledger/best_score"],
            best_step=arrays["ledger/best_step"],
            seconds=float(arrays["ledger/seconds"]),
            tally={m[2]: Mean(arrays[m[0]], arrays[f"{m[1]}/weight"]) for m in totals},
        )


def _divide(mean: Mean) -> Any:
    """For the log, where a mean of nothing is null."""
    total, weight = mean
    return np.where(weight > 0, total / np.where(weight > 0, weight, 1), np.array(None)).tolist()


def seed_means(scores: Scores) -> dict[str, Float[np.ndarray, "seed ..."]]:
    return {name: values.mean(1, dtype=np.float64) for name, values in scores.items()}


def summarise(scores: Scores) -> dict[str, Any]:
    """An evaluation as it is reported. The standard error is over seeds, never over episodes."""
    means = seed_means(scores)
    returns, lengths = means.pop("return"), means.pop("episode_length")
    error = returns.std(ddof=1) / np.sqrt(len(returns)) if len(returns) > 1 else None
    return {
        "return": returns.mean().item(),
        "returns": returns.tolist(),
        "standard_error": None if error is None else error.item(),
        "episode_length": lengths.mean().item(),
        "episodes": scores["return"].shape[1],
        "agent_returns": means.pop("agent_returns").mean(0).tolist(),
        "metrics": {name: values.mean().item() for name, values in means.items()},
        "metrics_by_seed": {name: values.tolist() for name, values in means.items()},
    }
