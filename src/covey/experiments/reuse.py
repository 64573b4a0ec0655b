"""Whether a stored run is the run that a study or a sweep requests, so that it can be reused."""

import warnings
from typing import Any

from covey.config.experiment import Experiment
from covey.config.loading import as_saved
from covey.core.errors import InputError
from covey.core.settings import IgnoredBy, JsonDict, dotted, flatten, marked, with_values
from covey.core.spec import EnvSpec
from covey.envs.config import EnvConfig
from covey.envs.identity import task_id
from covey.envs.protocol import Env
from covey.envs.task import Task
from covey.learning.config import PolicySource
from covey.planning.plan import make_plan
from covey.planning.task import make_task
from covey.runs.folder import RunFolder
from covey.runs.migrations import FORMAT, keep_old_behaviour
from covey.runs.migrations.experiments import with_old_defaults
from covey.runs.run import Run
from covey.runs.sources import resolve_sources

Differences = dict[str, tuple[Any, Any]]
"""The stored value and the requested value of each setting that differs, by its dotted name."""

_FROM_INIT = ("env.parts", "env.sides")
"""The settings that a run takes from the run that its `init_from` names."""


def in_format_of(run: Run, requested: Experiment) -> Experiment:
    """Return the requested settings as they would have been read when the run began."""
    if run.experiment.env.format == FORMAT:
        return requested
    record = RunFolder(run.path).read_record()
    return with_old_defaults(requested, run.plan, record, _differences(run.experiment, requested))


def has_grown_pool(differences: Differences) -> bool:
    """Return whether the pool has gained seeds of its own runs, and nothing else is in the way."""
    if differences.keys() - {"seeds", "total_steps"} != {"algo.pool.members"}:
        return False
    stored, requested = (
        {(member["run"], member["seed"]) for member in members}
        for members in differences["algo.pool.members"]
    )
    return stored < requested and {run for run, _ in stored} == {run for run, _ in requested}


class SettingsComparer:
    """Compares the settings of stored runs with those that are requested.

    Training resolves a run's groups, pool members and defaults before it stores the settings, so
    a request must be resolved in the same way first. That needs the environment, which is slow to
    make, so environments and resolved requests are cached.

    Args:
        env: The runs' environment, if it was passed as an object.
    """

    def __init__(self, env: Env | None) -> None:
        self._env = env
        self._task_id = None if env is None else task_id(env)
        self._tasks: dict[str, Task] = {}
        self._resolved: dict[str, Experiment] = {}

    def differences(self, run: Run, requested: Experiment) -> Differences:
        """Return the settings in which the run differs from a new run of `requested`."""
        if self._is_another_object(run):
            return {"env": (run.task_id, self._task_id)}
        requested = in_format_of(run, requested)
        differing = _differences(run.experiment, requested)
        if differing:
            differing = _differences(run.experiment, self._resolve(requested, run))
        return differing or self._compare_similar_object(run)

    def _resolve(self, requested: Experiment, run: Run) -> Experiment:
        """Return the settings as training would store them."""
        key = repr(requested)
        if key in self._resolved:
            return self._resolved[key]
        try:
            with_sources = as_saved(resolve_sources(requested, self._env, trust=False))
        except InputError:  # A stored run stays valid after the folders of its sources are deleted.
            return self._with_groups(_with_sources_of(run.experiment, requested))
        resolved = self._with_groups(with_sources)
        if not requested.algo.sources():  # The study may yet train a source again.
            self._resolved[key] = resolved
        return resolved

    def _with_groups(self, experiment: Experiment) -> Experiment:
        return make_plan(experiment, self.task(experiment.env)).experiment

    def task(self, config: EnvConfig) -> Task:
        key = repr(config)
        if key not in self._tasks:
            self._tasks[key] = make_task(config, self._env)
        return self._tasks[key]

    def _is_another_object(self, run: Run) -> bool:
        """Return whether the run's environment was certainly a different object from this one.

        A task id is CLASS-HASH. A Gymnasium or PettingZoo object also holds the state of its latest
        episode, which changes the hash, so only another class proves that it is another task.
        """
        if run.task_id is None or self._task_id is None:
            return False
        is_stateless = callable(self._env) or isinstance(getattr(self._env, "spec", None), EnvSpec)
        if is_stateless:
            return run.task_id != self._task_id
        stored_class, _, _ = run.task_id.rpartition("-")
        requested_class, _, _ = self._task_id.rpartition("-")
        return stored_class != requested_class

    def _compare_similar_object(self, run: Run) -> Differences:
        """Compare an environment object that has the class of the run's, but another hash.

        Another spec proves that it is another task. With the same spec, a changed parameter cannot
        be told from a changed state, so the user is warned.
        """
        if run.task_id is None or self._task_id in (None, run.task_id):
            return {}
        spec = self.task(run.experiment.env).spec
        for name in ("agents", "observation", "actions", "horizon"):
            old = getattr(run.spec, name)
            new = getattr(spec, name)
            if old != new:
                return {"env": (f"{name} {old}", f"{name} {new}")}
        warnings.warn(
            f"env: this object holds other values than the one that {run.path.parent} began with. "
            "That is harmless if only its state differs, as after a reset. If it is another task, "
            "choose another folder with --out, since the earlier scores are reused.",
            stacklevel=1,
        )
        return {}


def _differences(stored: Experiment, requested: Experiment) -> Differences:
    # The stored run's algorithm may not be loaded, and then only the request has its markers.
    ignored = marked(stored, IgnoredBy.REUSE) | marked(requested, IgnoredBy.REUSE)
    stored_settings = _compared_settings(stored, ignored)
    requested_settings = _compared_settings(requested, ignored)
    differing = {}
    for name in stored_settings | requested_settings:
        old = stored_settings.get(name)
        new = requested_settings.get(name)
        # A NaN among an environment's options is not equal to itself, but has the same repr.
        if old != new and repr(old) != repr(new):
            differing[name] = (old, new)
    return differing


def _compared_settings(experiment: Experiment, ignored: set[str]) -> JsonDict:
    """Return the settings by dotted name, without the `ignored` settings or anything under them.

    What a frozen group takes from its run is left out too, since `why_outdated` watches that run.
    """
    left_out = set(ignored)
    for name, group in experiment.groups.items():
        if not group.learns:
            left_out |= {f"groups.{name}.algo", f"groups.{name}.trained_seats"}
    prefixes = tuple(f"{name}." for name in left_out)
    return {
        name: _tuples_as_lists(value)
        for name, value in flatten(experiment.model_dump()).items()
        if name not in left_out and not name.startswith(prefixes)
    }


def _tuples_as_lists(value: Any) -> Any:
    """Replace each tuple by a list, as writing and reading YAML does."""
    if isinstance(value, list | tuple):
        return [_tuples_as_lists(item) for item in value]
    return value


def _with_sources_of(stored: Experiment, requested: Experiment) -> Experiment:
    """Fill in what the stored run took from its sources, if the request names the same sources."""
    values: JsonDict = {}
    for name, members in stored.algo.sources().items():
        sources = requested.algo.sources().get(name, ())
        all_requested = all(any(_includes(s, member) for s in sources) for member in members)
        all_stored = all(any(_includes(source, m) for m in members) for source in sources)
        if all_requested and all_stored:
            values[f"algo.{name}"] = members
    if requested.init_from is not None:
        requested = keep_old_behaviour(requested, stored)
        settings = dict(dotted(stored))
        values |= {name: settings[name] for name in _FROM_INIT}
    return with_values(requested, values)


def _includes(source: PolicySource, member: PolicySource) -> bool:
    """Return whether resolving a requested source could have given this member of a pool."""
    return (
        source.run == member.run
        and source.seed in (None, member.seed)
        and source.policy in ("stages", member.policy)
        and source.setting.items() <= member.setting.items()
        and (member.greedy or not source.greedy)
    )
