"""What tells runs apart besides their settings: their objects, code, sources and schedules."""

import zlib
from collections import defaultdict
from collections.abc import Sequence

from covey.analysis.naming import as_text
from covey.envs.config import OBJECT_ID
from covey.runs.ancestry import fingerprints, training_sources
from covey.runs.code import Reference, references
from covey.runs.folder import RunFolder
from covey.runs.run import Run

RESUMED_FROM = "resumed_from"


def describe_runs(runs: Sequence[Run]) -> list[dict[str, str]]:
    """Return each run's settings as text, with whatever else sets it apart from the others."""
    described = [as_text(run.experiment) for run in runs]
    for run, settings in zip(runs, described, strict=True):
        if totals := earlier_totals(run):
            settings[RESUMED_FROM] = ",".join(map(str, totals))
    _add_objects(runs, described)
    _add_code(runs, described)
    _add_sources(runs, described)
    return described


def earlier_totals(run: Run) -> list[int]:
    """Return the values of `total_steps` that the run trained under before its present one."""
    return [change["from"] for change in run.resumed_totals if change["step"] > 0]


def source_versions(runs: Sequence[Run]) -> dict[Run, dict[str, str]]:
    """Return a checksum of what each run took from each folder, by the folder's path.

    Only those folders are listed that held other policies for another of the `runs`.
    """
    taken = {run: fingerprints(run) for run in runs}
    versions = defaultdict(set)
    for policies in taken.values():
        for name, fingerprint in policies.items():
            versions[name].add(fingerprint)
    found = {}
    for run, policies in taken.items():
        by_path = defaultdict(list)
        for name, fingerprint in policies.items():
            if len(versions[name]) > 1:
                by_path[name.run].append(fingerprint)
        found[run] = {path: _checksum(" ".join(own).encode()) for path, own in by_path.items()}
    return found


def is_unnamed_object(run: Run) -> bool:
    """Whether its environment was a Python object, of which the run kept only the spec."""
    return run.experiment.env.id == OBJECT_ID and run.task_id is None


def _add_objects(runs: Sequence[Run], described: list[dict[str, str]]) -> None:
    for run, settings in zip(runs, described, strict=True):
        if run.task_id:
            settings["env.id"] = run.task_id
        elif is_unnamed_object(run):
            spec = run.spec
            shape = (spec.agents, spec.actions, spec.horizon, spec.observation)
            settings["env.spec"] = _checksum(repr(shape).encode())


def _add_code(runs: Sequence[Run], described: list[dict[str, str]]) -> None:
    """Give a run a checksum of those of its files of which another run kept another version.

    A change to the module that defines the environment makes another task. Any other change makes
    another method.
    """
    kept = [_kept_code(run) for run in runs]
    versions = defaultdict(set)
    for files in kept:
        for name, source in files.items():
            versions[name].add(source)
    for run, files, settings in zip(runs, kept, described, strict=True):
        of_the_task = _files_of_the_task(run)
        changed = defaultdict(list)
        for name in sorted(files):
            if len(versions[name]) > 1:
                changed["env.code" if name in of_the_task else "code"].append(files[name])
        settings |= {key: _checksum(b"\0".join(sources)) for key, sources in changed.items()}


def _add_sources(runs: Sequence[Run], described: list[dict[str, str]]) -> None:
    versions = source_versions(runs)
    for run, settings in zip(runs, described, strict=True):
        paths = {name.run for name in training_sources(run.experiment)} & versions[run].keys()
        if paths:
            settings["sources"] = ",".join(versions[run][path] for path in sorted(paths))


def _kept_code(run: Run) -> dict[str, bytes]:
    """Return the user's files. One that changed before a resume has its versions joined."""
    versions = defaultdict(list)
    for copy in RunFolder(run.path).read_code():
        for name, source in copy.items():
            versions[name].append(b"\n".join(source.splitlines()))
    return {name: b"\0".join(dict.fromkeys(sources)) for name, sources in versions.items()}


def _files_of_the_task(run: Run) -> set[str]:
    files = set()
    for reference in map(Reference.of, references(run.experiment.env)):
        stem = reference.module.replace(".", "/")
        files |= {f"{stem}.py", f"{stem}/__init__.py", f"{stem}/{reference.name}.py"}
    return files


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"
