"""A run folder, opened for reading."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

import jax
import numpy as np

from covey.core.averages import WHOLE
from covey.core.errors import InputError
from covey.core.spec import EnvSpec
from covey.envs.protocol import Env
from covey.networks.policy import Policy
from covey.training.arrays import MismatchError, fill
from covey.training.devices import Layout
from covey.training.experiment import Experiment, make_learner, make_task
from covey.training.folder import METRICS, Record, RunFolder
from covey.training.host import make_evaluator
from covey.training.ledger import summarise
from covey.training.loading import changed_settings, load_experiment, split_env


class Run:
    """What `train`, `resume` and `load_run` return.

    Attributes:
        path: The run folder.
        experiment: Its complete settings.
        spec: The environment that it was trained on.
        status: "running" (or killed), "interrupted", "diverged", "failed" or "finished".
        result: If finished, what `covey train --json` printed.
    """

    def __init__(self, path: str | Path) -> None:
        self._folder = RunFolder(path)
        record = self._folder.read_record()
        self.path: Path = self._folder.path
        self.experiment: Experiment = self._folder.read_experiment()
        self.spec: EnvSpec = record["spec"]
        self.status: str = record["status"]
        self.result: Record | None = record.get("result")

    def __repr__(self) -> str:
        return f"<covey.Run {self.path}: {self.status}>"

    def metrics(self, seed: int | None = None) -> list[Record]:
        """The lines of metrics.jsonl, of one seed or all."""
        return [row for row in self._folder.read_log(METRICS) if seed in (None, row["seed"])]

    def policy(self, seed: int = 0, *, best: bool = False) -> Policy:
        """The latest policy of the `seed`-th seed, or its best by `eval.metric`."""
        if not 0 <= seed < (seeds := self.experiment.seeds):
            raise InputError(f"seed: this run's seeds are numbered 0 to {seeds - 1}, not {seed}.")
        return jax.device_put(self._policies([seed], best)[0])

    def evaluate(
        self,
        overrides: Sequence[str] = (),
        /,
        *,
        episodes: int | None = None,
        best: bool = False,
        env: Env | str | dict[str, Any] | None = None,
    ) -> Record:
        """Score every seed's policy, as `covey eval` does.

        Args:
            overrides: Changes to `env.*`, `eval.*` or `seed`, as `key=value`.
            episodes: For each seed. By default as many as at the end of training, and the same.
            env: An environment to play in, an `env.id`, or changes to the `env` settings.
        """
        if episodes is not None and episodes < 1:
            raise InputError(f"episodes: should be 1 or more, not {episodes}.")
        settings, given = split_env(env)
        experiment = load_experiment(self.experiment, overrides, **settings)
        for name in changed_settings(self.experiment, experiment):
            if name.split(".")[0] not in ("env", "eval", "seed"):
                raise InputError(f"{name}: an evaluation can only change env.*, eval.* and seed.")
        policies = self._policies(range(experiment.seeds), best)
        task = make_task(experiment.env, given)
        _check_fits(self.spec, task.spec)

        layout = Layout(experiment.seeds, experiment.shards or 1)
        stacked = layout.place(jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *policies))
        with closing(make_evaluator(experiment, task, layout, stacked)) as evaluator:
            evaluator.compile()
            return summarise(evaluator.score(stacked, episodes))

    def _policies(self, seeds: Sequence[int], best: bool) -> list[Policy]:
        stored = [self._folder.read_policy(seed, best=best) for seed in seeds]
        learner = make_learner(self.experiment.algo, self.spec, WHOLE)
        like = jax.eval_shape(lambda: learner.policy(learner.init(jax.random.key(0))))
        try:
            return [Policy(fill(like.network, arrays), like.stochastic) for arrays in stored]
        except MismatchError as error:
            raise InputError(
                f"{self.path}: the saved policy does not fit config.yaml ({error}). "
                "Undo any edit to that file."
            ) from error


def load_run(path: str | Path) -> Run:
    """Open a run folder."""
    return Run(path)


def _check_fits(trained: EnvSpec, offered: EnvSpec) -> None:
    for part in ("agents", "observation", "actions"):
        if getattr(trained, part) != getattr(offered, part):
            raise InputError(
                f"env: the policy was trained with {part} {getattr(trained, part)}, but this "
                f"environment has {getattr(offered, part)}. Choose one that matches."
            )
