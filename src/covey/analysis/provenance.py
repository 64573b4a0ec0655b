"""What tells runs apart besides their settings.

Two runs with the same settings may still differ in the environment object that they were given, in
the user's code, in the stored policies that they trained with, or in having been resumed with
another `total_steps`. Each such difference is described as one more setting, so that the runs get
different labels and their seeds are not averaged together.
"""

import zlib
from collections import defaultdict
from collections.abc import Sequence

from covey.analysis.naming import SettingsText, settings_as_text
from covey.envs.config import OBJECT_ID
from covey.runs.ancestry import fingerprints, training_sources
from covey.runs.code import Reference, references
from covey.runs.folder import RunFolder
from covey.runs.run import Run


def describe_runs(runs: Sequence[Run]) -> list[SettingsText]:
    """Return each run's settings as text, with whatever else sets it apart from the other runs."""
    code_checksums = _code_checksums(runs)
    versions = source_versions(runs)
    descriptions = []
    for run, checksums in zip(runs, code_checksums, strict=True):
        settings = settings_as_text(run.experiment)
        if totals := earlier_totals(run):
            settings["resumed_from"] = ",".join(map(str, totals))
        settings |= _describe_env_object(run)
        settings |= checksums
        paths = {source.run for source in training_sources(run.experiment)} & versions[run].keys()
        if paths:
            settings["sources"] = ",".join(versions[run][path] for path in sorted(paths))
        descriptions.append(settings)
    return descriptions


def earlier_totals(run: Run) -> list[int]:
    """Return the values of `total_steps` that the run trained under before its present value."""
    return [change["from"] for change in run.resumed_totals if change["step"] > 0]


def source_versions(runs: Sequence[Run]) -> dict[Run, dict[str, str]]:
    """Return, for each run, a checksum of the policies that it took from each other run folder.

    A folder is listed only if it held different policies for two of the `runs`.
    """
    fingerprints_by_run = {run: fingerprints(run) for run in runs}
    versions = defaultdict(set)
    for policies in fingerprints_by_run.values():
        for reference, fingerprint in policies.items():
            versions[reference].add(fingerprint)

    checksums = {}
    for run, policies in fingerprints_by_run.items():
        changed = defaultdict(list)
        for reference, fingerprint in policies.items():
            if len(versions[reference]) > 1:
                changed[reference.run].append(fingerprint)
        checksums[run] = {path: _checksum(" ".join(changed[path]).encode()) for path in changed}
    return checksums


def is_unnamed_object(run: Run) -> bool:
    """Return whether the run's environment was a Python object of which it kept only the spec."""
    return run.experiment.env.id == OBJECT_ID and run.task_id is None


def _describe_env_object(run: Run) -> SettingsText:
    if run.task_id:
        return {"env.id": run.task_id}
    if is_unnamed_object(run):
        spec = run.spec
        shape = (spec.agents, spec.actions, spec.horizon, spec.observation)
        return {"env.spec": _checksum(repr(shape).encode())}
    return {}


def _code_checksums(runs: Sequence[Run]) -> list[SettingsText]:
    """Return, for each run, checksums of those of the user's files that differ between the runs.

    A change to the module that defines the environment makes another task, so its checksum is
    "env.code". Any other change makes another method, and its checksum is "code".
    """
    files_by_run = [_stored_code(run) for run in runs]
    versions = defaultdict(set)
    for files in files_by_run:
        for name, source in files.items():
            versions[name].add(source)

    checksums = []
    for run, files in zip(runs, files_by_run, strict=True):
        env_files = _env_files(run)
        changed = defaultdict(list)
        for name in sorted(files):
            if len(versions[name]) > 1:
                setting = "env.code" if name in env_files else "code"
                changed[setting].append(files[name])
        checksums.append({setting: _checksum(b"\0".join(changed[setting])) for setting in changed})
    return checksums


def _stored_code(run: Run) -> dict[str, bytes]:
    """Return the user's files as the run stored them, whatever their line endings were.

    If a file changed before a resume, its versions are joined.
    """
    versions = defaultdict(list)
    for files in RunFolder(run.path).read_code():
        for name, source in files.items():
            versions[name].append(b"\n".join(source.splitlines()))
    return {name: b"\0".join(dict.fromkeys(sources)) for name, sources in versions.items()}


def _env_files(run: Run) -> set[str]:
    """Return the names of the files that may define the run's environment and its wrappers."""
    files = set()
    for reference in map(Reference.of, references(run.experiment.env)):
        stem = reference.module.replace(".", "/")
        files |= {f"{stem}.py", f"{stem}/__init__.py", f"{stem}/{reference.name}.py"}
    return files


def _checksum(content: bytes) -> str:
    return f"{zlib.crc32(content):08x}"
