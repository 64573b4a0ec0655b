"""A run folder, opened for reading."""

from collections.abc import Sequence
from contextlib import closing
from functools import lru_cache
from os import PathLike
from pathlib import Path

import jax
import numpy as np

from covey.core.errors import InputError
from covey.core.spec import EnvSpec
from covey.envs.task import Task
from covey.learners.ppo import PPOConfig
from covey.networks.bodies import NetworkConfig
from covey.networks.network import Network, check_plays
from covey.networks.policy import Policy
from covey.training.arrays import MismatchError, fill
from covey.training.devices import Layout
from covey.training.experiment import Experiment, make_task
from covey.training.folder import METRICS, Record, RunFolder
from covey.training.host_evaluator import make_evaluator
from covey.training.ledger import summarise
from covey.training.loading import EnvArgument, check_changes, load_experiment, split_env


class Run:
    """What `train`, `resume` and `load_run` return.

    Attributes:
        path: The run folder.
        experiment: Its complete settings.
        spec: The environment that it was trained on.
        status: "running" (or killed), "interrupted", "diverged", "failed" or "finished".
        result: If finished, what `covey train --json` printed.
    """

    def __init__(self, path: str | PathLike) -> None:
        self._folder = RunFolder(Path(path))
        record = self._folder.read_record()
        self.path: Path = self._folder.path
        self.experiment: Experiment = self._folder.read_experiment()
        self.spec: EnvSpec = record["spec"]
        self.status: str = record["status"]
        self.result: Record | None = record.get("result")

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<covey.Run {self.path}: {self.status}>"

    def metrics(self, seed: int | None = None) -> list[Record]:
        """The lines of metrics.jsonl, of one seed or all."""
        return [row for row in self._folder.read_log(METRICS) if seed in (None, row["seed"])]

    def policy(
        self,
        seed: int = 0,
        *,
        best: bool = False,
        step: int | None = None,
        spec: EnvSpec | None = None,
    ) -> Policy:
        """The latest policy of the `seed`-th seed.

        Args:
            best: Its best by `eval.metric` instead.
            step: Its snapshot from that step instead, if the run kept `log.snapshots`.
            spec: The environment to act in, such as one with another team size.
        """
        kind = str(step) if step is not None else "best" if best else "final"
        return jax.device_put(self.read_policy(seed, kind, spec or self.spec))

    def evaluate(
        self,
        overrides: Sequence[str] = (),
        /,
        *,
        episodes: int | None = None,
        best: bool = False,
        env: EnvArgument = None,
    ) -> Record:
        """Score every seed's policy, as `covey eval` does.

        Args:
            overrides: Changes to `env.*`, `eval.*` or `seed`, as `key=value`.
            episodes: For each seed. By default as many as at the end of training, and the same.
            env: An environment to play in, an `env.id`, or changes to the `env` settings.
        """
        if episodes is not None and episodes < 1:
            raise InputError(f"episodes: should be 1 or more, not {episodes}.")
        experiment, task = stage(self, overrides, env, "an evaluation", "eval.*", "seed")
        kind = "best" if best else "final"
        policies = [self.read_policy(seed, kind, task.spec) for seed in range(experiment.seeds)]

        layout = Layout(experiment.seeds, experiment.shards or 1)
        stacked = layout.place(jax.tree.map(lambda *leaves: np.stack(leaves)[:, None], *policies))
        with closing(make_evaluator(experiment, task, layout, stacked)) as evaluator:
            evaluator.compile()
            return summarise(evaluator.score(stacked, episodes))

    def read_policy(self, seed: int, kind: str, spec: EnvSpec) -> Policy:
        """A policy on the host. `kind` is "final", "best", or a snapshot's step."""
        algo, seeds = self.experiment.algo, self.experiment.seeds
        if not 0 <= seed < seeds:
            raise InputError(f"seed: this run's seeds are numbered 0 to {seeds - 1}, not {seed}.")
        if kind.isdigit() and int(kind) not in (kept := self._folder.snapshots()):
            raise InputError(
                f"{self.path} has no snapshot from step {kind}. "
                + (f"It has {kept}." if kept else "Train with log.snapshots=true.")
            )
        stored = self._folder.read_policy(seed, kind)
        check_plays(self.spec, spec, algo.network)
        like = _blank_network(algo.network, spec, tuple(algo.heads(spec).items()))
        try:
            return Policy(fill(like, stored), isinstance(algo, PPOConfig))
        except MismatchError as error:
            if spec != self.spec:
                raise InputError(f"env: the policy does not fit this one: {error}.") from error
            raise InputError(
                f"{self.path}: the saved policy does not fit config.yaml ({error}). "
                "Undo any edit to that file."
            ) from error


def load_run(path: str | Path) -> Run:
    """Open a run folder."""
    return Run(path)


def stage(
    run: Run, overrides: Sequence[str], env: EnvArgument, who: str, *allowed: str
) -> tuple[Experiment, Task]:
    """The run's settings with changes to `env.*` and those `allowed`, and their task."""
    settings, given = split_env(env)
    experiment = load_experiment(run.experiment, overrides, **settings)
    check_changes(run.experiment, experiment, who, "env.*", *allowed)
    return experiment, make_task(experiment.env, given)


def open_for(setting: str, path: str) -> Run:
    """Open the run that a setting names."""
    try:
        return Run(path)
    except InputError as error:
        raise InputError(f"{setting}: {error}") from error


@lru_cache(maxsize=1)  # Seeds, and the members of a pool, are read one after another.
def _blank_network(config: NetworkConfig, spec: EnvSpec, heads: tuple) -> Network:
    return jax.eval_shape(lambda: Network(config, spec, dict(heads), jax.random.key(0)))
