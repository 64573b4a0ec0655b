"""A run folder, opened for reading."""

import warnings
from collections.abc import Sequence
from functools import cached_property, lru_cache
from os import PathLike
from pathlib import Path
from typing import Any

import jax

from covey.config.experiment import Experiment
from covey.config.loading import load_experiment, validate
from covey.config.registry import UnloadedConfig, find_algorithm
from covey.core.errors import InputError, blamed_on_setting, suggest
from covey.core.settings import JsonDict, overlay, with_values
from covey.core.spec import EnvSpec
from covey.evaluation.summary import scores_by_seed
from covey.learning.base import Algorithm
from covey.learning.config import LearnerConfig
from covey.maths.arrays import MismatchError, by_name, fill
from covey.maths.averages import UNSHARDED
from covey.maths.batching import as_arrays
from covey.networks.network import check_env_compatible
from covey.planning.groups import group_algorithm
from covey.planning.learner import build_learner
from covey.planning.plan import RunPlan, read_plan
from covey.policies.joint import JointPolicy
from covey.policies.policy import AbstractPolicy
from covey.runs.code import changed_files, references, user_sources
from covey.runs.folder import CODE, CONFIG, METRICS, TIMES, RunFolder
from covey.runs.identity import policy_ids
from covey.runs.migrations import upgrade_weights
from covey.runs.trust import check_trusted, remember_trusted


class StoredRun:
    """Reads a run folder's settings, log and policies. `Run` lists the attributes."""

    def __init__(self, path: str | PathLike, *, trust: bool = False) -> None:
        self._folder = RunFolder(Path(path))
        self._trusted = trust or getattr(path, "_trusted", False)  # `path` may be an opened run.
        record = self._folder.read_record()
        self._settings = self._folder.read_settings()
        self.path: Path = self._folder.path
        self.spec: EnvSpec = record["spec"]
        self.status: str = record["status"]
        self.result: JsonDict | None = record.get("result")
        self.failed_seeds: list[int] = record.get("failed_seeds", [])
        self.task_id: str | None = record.get("task_id")
        self.resumed_totals: list[JsonDict] = record.get("resumed_totals", [])
        self._policy_ids: list[str] = record.get("policy_ids", [])
        with blamed_on_setting(str(self.path / CONFIG)):
            self.experiment: Experiment = validate(self._settings, check_trust=self._check_trust)

    @cached_property
    def plan(self) -> RunPlan:
        """What learned in the run, and what it was scored by. No untrusted code is run."""
        return read_plan(self.experiment, self.algo)

    def runnable(self, overrides: Sequence[str] = (), /, **settings: Any) -> Experiment:
        """Return the run's settings, with any changes, once the code that they name may be run.

        Whatever makes an environment or a learner from a stored run takes its settings from here.
        `experiment` only describes the run.
        """
        self._check_trust(self.experiment.algo)
        experiment = load_experiment(self.experiment, overrides, **settings)
        if self.plan.opposed and not experiment.groups:  # Changing env.id drops the groups.
            kept = {"groups": self.experiment.groups, "env.team_reward": "opposed"}
            experiment = with_values(experiment, kept)
        self._check_trust(list(references(experiment) & references(self.experiment)))
        self._warn_if_code_changed()
        if experiment.env.id.lower() == self.experiment.env.id.lower():
            return with_values(experiment, {"env": experiment.env.as_trained(self.spec)})
        return experiment

    def _check_trust(self, settings: Any) -> None:
        """Raise an error if the settings name code that the user has not trusted."""
        for reference in sorted(references(settings)):
            if self._trusted:
                remember_trusted(reference, self._settings)
            else:
                check_trusted(reference, self._settings, self.path)

    def algo(self, group: str = "") -> LearnerConfig:
        """Return the settings of the run's algorithm, or of a group's. No untrusted code is run."""
        if not group:
            return self.experiment.algo
        group_settings = self.experiment.groups[group].algo
        name = str(group_settings.get("name", self.experiment.algo.name))
        try:
            self._check_trust([self.experiment.algo.name, name])
            return group_algorithm(self.experiment, group)
        except Exception:  # The module is untrusted, or importing it failed in any way.
            settings = overlay(self.experiment.algo.model_dump(), group_settings)
            return UnloadedConfig.model_validate(settings | {"name": name})

    @cached_property
    def policy_ids(self) -> list[str]:
        """An identifier for each seed, which stays the same when the run is moved or resumed."""
        if self._policy_ids:
            return self._policy_ids
        return policy_ids(
            validate(self._folder.read_settings(as_format=2), check_trust=self._check_trust)
        )

    def changed_code(self) -> list[str]:
        """Return the user's files that differ from the copies which the run trained with."""
        copies = self._folder.read_code()
        present = user_sources(self._settings) if copies else {}
        return sorted({name for copy in copies for name in changed_files(copy, present)})

    def _warn_if_code_changed(self) -> None:
        if changed := self.changed_code():
            warnings.warn(
                f"{', '.join(changed)} changed after {self.path} was trained, so the run may not "
                f"act as it did. The code that it trained with is in {self.path / CODE}.",
                stacklevel=1,
            )

    def scores(self, *, best: bool = False) -> dict[str, list[float | None]]:
        """Return each seed's final scores by name, with None for a seed that failed.

        With `best`, they are the scores of the best policies. An unfinished run has none.
        """
        if self.result is None:
            return {}
        return scores_by_seed(self.result["absolute"] if best else self.result)

    def live_seeds(self) -> list[int]:
        """Return the seeds that have not failed, and warn of any that have."""
        if self.failed_seeds:
            warnings.warn(
                f"{self.path}: seeds {self.failed_seeds} failed, and are left out.", stacklevel=1
            )
        return [seed for seed in range(self.experiment.seeds) if seed not in self.failed_seeds]

    def __fspath__(self) -> str:
        return str(self.path)

    def __repr__(self) -> str:
        return f"<covey.Run {self.path}: {self.status}>"

    def metrics(self, seed: int | None = None) -> list[JsonDict]:
        """Return the lines of metrics.jsonl, of one seed or of all."""
        times = self._folder.read_log(TIMES)
        rows = self._folder.read_log(METRICS)
        if self.result and len(rows) < len(times) * self.experiment.seeds:
            warnings.warn(
                f"{self.path / METRICS} is damaged: some lines are missing.", stacklevel=1
            )
        return [row for row in rows if seed in (None, row["seed"])]

    def policy(
        self,
        seed: int = 0,
        *,
        best: bool = False,
        step: int | None = None,
        spec: EnvSpec | None = None,
        group: str | None = None,
    ) -> AbstractPolicy:
        """Return the latest policy of the `seed`-th seed.

        Args:
            best: Return its best policy by `eval.metric` instead.
            step: Return its snapshot from that step instead, if the run kept `log.snapshots`.
            spec: The environment to act in, such as one with another team size.
            group: Return only this group's policy, whose agents are that group's seats.
        """
        kind = "best" if best else "final"
        if step is not None:
            kind = str(step)
        if seed in self.failed_seeds:
            warnings.warn(
                f"Seed {seed} failed, so this is its best policy from before it failed.",
                stacklevel=2,
            )
        if group not in (None, *self.experiment.groups):
            hint = suggest(group or "", self.experiment.groups) if self.experiment.groups else ""
            raise InputError(f"group: this run has no group '{group}'. {hint}")
        policy = jax.device_put(self.read_policy(seed, kind, spec or self.spec))
        self._warn_if_code_changed()
        return policy.parts[group] if group and isinstance(policy, JointPolicy) else policy

    def check_seed(self, seed: int) -> None:
        last = self.experiment.seeds - 1
        if not 0 <= seed <= last:
            raise InputError(f"seed: this run's seeds are numbered 0 to {last}, not {seed}.")

    def read_policy(self, seed: int, kind: str, spec: EnvSpec) -> AbstractPolicy:
        """Return a policy with NumPy arrays. `kind` is "final", "best", or a snapshot's step."""
        if self.plan.has_several_groups and spec.agents != self.spec.agents:
            raise InputError(
                f"env: the run's groups have {self.spec.agents} seats, but this environment has "
                f"{spec.agents}."
            )
        self.check_seed(seed)
        if kind.isdigit():
            snapshots = self._folder.snapshots()
            if int(kind) not in snapshots:
                hint = f"It has {snapshots}." if snapshots else "Train with log.snapshots=true."
                raise InputError(f"{self.path} has no snapshot from step {kind}. {hint}")
        stored = self._folder.read_policy(seed, kind)
        check_env_compatible(self.spec, spec, self.experiment.algo.network)
        template = self.policy_template(spec)
        names = {stored_name(name): name for name in by_name(template)}
        stored = {names.get(name, name): array for name, array in stored.items()}
        try:
            return fill(template, upgrade_weights(stored, by_name(template)))
        except MismatchError as error:
            if spec != self.spec:
                raise InputError(
                    f"env: the policy does not fit this environment: {error}."
                ) from error
            raise InputError(
                f"{self.path}: the saved policy does not fit config.yaml ({error}). "
                "Undo any edit to that file, or to the algorithm's code."
            ) from error

    def check_algorithms_trusted(self) -> None:
        """Raise an error if building the run's policies would run code that is not trusted."""
        self._check_trust([self.experiment.algo, *self.experiment.groups.values()])

    def policy_template(self, spec: EnvSpec) -> AbstractPolicy:
        """Return the run's policy for this environment, with shapes in place of its arrays."""
        config = self.experiment.algo
        self.check_algorithms_trusted()
        if isinstance(config, UnloadedConfig):  # Validating it again raises the import's error.
            config = validate({"algo": config.model_dump()}).algo
        if self.plan.has_several_groups:
            plan = read_plan(self.experiment.model_copy(update={"algo": config}))
            learner = build_learner(plan, spec, UNSHARDED)
            key = jax.random.key(0)
            return jax.eval_shape(lambda: as_arrays(learner.policy(learner.init(key))))
        return _policy_shapes(find_algorithm(config.name), config, spec)


def stored_name(name: str) -> str:
    """Return the name under which a policy's file stores one of its leaves."""
    return name.removeprefix("network/")


@lru_cache(maxsize=1)  # Seeds, and the members of a pool, are read one after another.
def _policy_shapes(
    algorithm: type[Algorithm], config: LearnerConfig, spec: EnvSpec
) -> AbstractPolicy:
    return jax.eval_shape(lambda: as_arrays(algorithm.make_policy(config, spec, jax.random.key(0))))
