"""Whether a stored run is the run that is asked for now."""

from typing import Any

from covey.config.experiment import Experiment
from covey.config.loading import as_saved, validate
from covey.core.errors import InputError
from covey.core.settings import JsonDict, dotted, flatten, overlay, with_values
from covey.core.spec import EnvSpec
from covey.envs.identity import task_id
from covey.envs.protocol import Env
from covey.envs.task import Task
from covey.learning.config import PolicySource
from covey.planning.plan import make_plan
from covey.planning.task import make_task
from covey.runs.ancestry import retrained_sources
from covey.runs.folder import RunFolder
from covey.runs.migrations import FORMAT, upgrade_settings
from covey.runs.run import Run
from covey.runs.sources import resolve_sources

Differences = dict[str, tuple[Any, Any]]
"""The stored value and the value asked for, by the setting's dotted name."""

_INCIDENTAL = ("log.", "shards", "env.host.workers", "env.host.timeout", "algo.self_play_entropy")
"""These do not change what a run learns. The last acts only through `algo.entropy_weight`."""
_FROM_INIT = ("algo.network.scale_actions", "env.parts", "env.sides")
"""A run takes these from its `init_from`."""


def why_outdated(run: Run) -> str | None:
    """Return what has changed since the run began, other than settings; or None if nothing has."""
    if modules := run.changed_code():
        return f"the code in {', '.join(modules)} has changed"
    if folders := retrained_sources(run):
        return f"the policies in {', '.join(folders)} have changed"
    return None


class SettingsComparer:
    """Compares runs' config.yaml with experiments. It makes each environment only once."""

    def __init__(self, env: Env | None) -> None:
        self._env = env
        self._task_id = None if env is None else task_id(env)
        self._tasks: dict[str, Task] = {}
        self._settled: dict[str, Experiment] = {}

    def differences(self, run: Run, asked: Experiment) -> Differences:
        """Return where the run differs from what `asked` would be once training had begun.

        Training fills in a run's groups, pool members and the like before it saves the settings.
        """
        if self._is_another_object(run):
            return {"env": (run.task_id, self._task_id)}
        asked = with_old_defaults(asked, run)
        if not _differences(run.experiment, asked):
            return {}
        return _differences(run.experiment, self._settle(asked, run))

    def _settle(self, asked: Experiment, run: Run) -> Experiment:
        key = repr(asked)
        if key in self._settled:
            return self._settled[key]
        try:
            settled = as_saved(resolve_sources(asked, self._env, trust=False))
        except InputError:  # A run outlives the folders of its sources.
            return self._with_groups(_with_sources_of(run.experiment, asked))
        settled = self._with_groups(settled)
        if not asked.algo.sources():  # Those may yet be trained again.
            self._settled[key] = settled
        return settled

    def _with_groups(self, experiment: Experiment) -> Experiment:
        key = repr(experiment.env)
        if key not in self._tasks:
            self._tasks[key] = make_task(experiment.env, self._env)
        return make_plan(experiment, self._tasks[key]).experiment

    def _is_another_object(self, run: Run) -> bool:
        """A PettingZoo or Gymnasium object may hold a random state, so only its class counts."""
        if run.task_id is None or self._task_id is None:
            return False
        if callable(self._env) or isinstance(getattr(self._env, "spec", None), EnvSpec):
            return run.task_id != self._task_id
        return run.task_id.rpartition("-")[0] != self._task_id.rpartition("-")[0]


def with_old_defaults(asked: Experiment, run: Run) -> Experiment:
    """Return what `asked` meant when a run of an earlier format began.

    It gets the same migrations as the run, which fill in only the settings that it leaves open.
    """
    if run.experiment.env.format == FORMAT:
        return asked
    record = RunFolder(run.path).read_record()
    version = min(record["format"], run.experiment.env.format)  # A resume raises only the first.
    same_env = asked.env.id == run.experiment.env.id
    if same_env and run.plan.opposed and asked.env.team_reward == "declared":
        # Those formats guessed the sides of a Python environment, and kept only the outcome.
        asked = with_values(asked, {"env.team_reward": "opposed"})
    whole = asked.model_dump()
    chosen = flatten(asked.model_dump(exclude_defaults=True))
    left_open = _differences(run.experiment, asked).keys() - chosen.keys()
    migrated = upgrade_settings(_without(whole, left_open), record | {"format": version})
    return validate(overlay(whole, migrated))


def _without(tree: JsonDict, names: set[str], prefix: str = "") -> JsonDict:
    kept = {}
    for key, value in tree.items():
        if isinstance(value, dict):
            kept[key] = _without(value, names, f"{prefix}{key}.")
        elif f"{prefix}{key}" not in names:
            kept[key] = value
    return kept


def _differences(stored: Experiment, asked: Experiment) -> Differences:
    old = _compared_settings(stored)
    new = _compared_settings(asked)
    pairs = {name: (old.get(name), new.get(name)) for name in old | new}
    # A NaN among an environment's options is not equal to itself, but reads the same.
    return {name: (a, b) for name, (a, b) in pairs.items() if a != b and repr(a) != repr(b)}


def _compared_settings(experiment: Experiment) -> JsonDict:
    """What covey copies from other runs is left to `retrained_sources`."""
    ignored = [*_INCIDENTAL, "algo.pool.network"]
    for name, group in experiment.groups.items():
        if not group.learns:
            ignored += [f"groups.{name}.algo.", f"groups.{name}.trained_seats"]
    settings = flatten(experiment.model_dump())
    return {name: _listed(x) for name, x in settings.items() if not name.startswith(tuple(ignored))}


def _listed(value: Any) -> Any:
    """YAML gives back a list for a tuple."""
    return [_listed(part) for part in value] if isinstance(value, list | tuple) else value


def _with_sources_of(stored: Experiment, asked: Experiment) -> Experiment:
    """Return `asked` with what the stored run filled in from its sources, if it names the same."""
    values: JsonDict = {}
    for name, members in stored.algo.sources().items():
        wanted = asked.algo.sources().get(name, ())
        all_wanted = all(any(_stands_for(x, member) for x in wanted) for member in members)
        all_there = all(any(_stands_for(x, member) for member in members) for x in wanted)
        if all_wanted and all_there:
            values[f"algo.{name}"] = members
    if asked.init_from is not None:
        settings = dict(dotted(stored))
        values |= {name: settings[name] for name in _FROM_INIT}
    return with_values(asked, values)


def _stands_for(asked: PolicySource, stored: PolicySource) -> bool:
    return (
        asked.run == stored.run
        and asked.seed in (None, stored.seed)
        and asked.policy in ("stages", stored.policy)
        and asked.setting.items() <= stored.setting.items()
        and (stored.greedy or not asked.greedy)
    )
