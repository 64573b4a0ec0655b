"""Writing a run's description: run.json, config.yaml and the copy of the user's code."""

import itertools
import platform
import sys
from importlib import metadata
from typing import Any

from covey import kernels
from covey.core.settings import JsonDict
from covey.devices import cluster
from covey.envs.description import describe_task
from covey.envs.identity import task_id
from covey.runs.ancestry import describe_sources, sources_after_resume
from covey.runs.code import sources_in_use
from covey.runs.folder import RunFolder
from covey.runs.identity import policy_ids
from covey.runs.run import Run
from covey.runs.trust import remember_trained
from covey.training.loop import Loop

_PACKAGES = ("covey", "jax", "jaxlib", "equinox", "optax")
_SUITES = ("gymnax", "jaxmarl", "jumanji", "pgx", "xminigrid")


class Recorder:
    """Keeps a run's description up to date.

    It writes nothing until `begin` is called, so a resume that fails early changes nothing.

    Args:
        env: The environment, if it was passed as an object.
        earlier: The stored run, if it is being resumed.

    Attributes:
        record: The content of run.json while the run trains.
        begun: Whether the folder has been changed.
    """

    def __init__(self, loop: Loop, env: Any, earlier: Run | None) -> None:
        self._loop = loop
        self._earlier = earlier
        self._first_step = loop.steps
        self.record = describe_process(loop) | _history(loop, env, earlier)
        self.begun = False

    def begin(self) -> None:
        """Mark the run as running, and forget whatever it did after its checkpoint."""
        if self.begun:
            return
        self.begun = True
        folder = self._loop.folder
        experiment = self._loop.experiment
        if self._earlier is None:  # A folder holds a run once it has config.yaml.
            folder.write_code(0, sources_in_use(experiment))
            folder.write_record(self.record)
            folder.write_experiment(experiment)
            if cluster.is_main_process():
                remember_trained(folder.read_settings())
        else:  # run.json must never claim a newer format than config.yaml has.
            has_trained = self._loop.steps > self._first_step
            if self._first_step == 0 or (has_trained and self._earlier.changed_code()):
                folder.write_code(self._first_step, sources_in_use(experiment))
            folder.write_experiment(experiment)
            folder.write_record(self.record)
        folder.rewind(self._first_step)

    def end(self, status: str, result: JsonDict | None = None) -> None:
        if not self.begun:
            return
        ending: JsonDict = {"status": status, "failed_seeds": self._loop.failed_seeds}
        if result:
            ending["result"] = result
        self._loop.folder.write_record(self.record | ending)


def describe_process(loop: Loop) -> JsonDict:
    """Return the entries of run.json that describe this process: versions, devices and sizes."""
    workload = loop.trainer.learner.workload()
    rollout_size = loop.experiment.algo.rollout_size
    members = itertools.chain(*loop.experiment.algo.sources().values())
    used = [name for name in (*_PACKAGES, *_SUITES) if name in sys.modules]
    installed = {name: _version(name) for name in (*used, *loop.trainer.task.packages)}
    return {
        "status": "running",
        "total_steps": loop.experiment.total_steps,
        "versions": {"python": platform.python_version()} | installed,
        "devices": [device.device_kind for device in loop.mesh.grid.devices.flat],
        "kernels": kernels.implementation(),
        "parameters": loop.programs.parameters,
        "memory_bytes": sum(loop.programs.memory.values()),
        "steps_per_update": rollout_size / workload.updates,
        "uses_per_step": workload.updates * workload.batch_steps / rollout_size,
        "pool": [{"name": member.name, "lineage": member.lineage} for member in members],
        "failed_seeds": loop.failed_seeds,
        "reading": describe_task(loop.trainer.task),
        "spec": loop.trainer.task.spec,
    }


def _version(package: str) -> str | None:
    """Return a package's version, or None if it is only on the import path, as a fork may be."""
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return None


def _history(loop: Loop, env: Any, earlier: Run | None) -> JsonDict:
    """Return the entries of run.json that are fixed when a run starts, or that resumes add to."""
    experiment = loop.experiment
    # Only a run that had no checkpoint, and so starts again, can get more seeds here.
    if earlier is None or len(earlier.policy_ids) < experiment.seeds:
        return {
            "policy_ids": policy_ids(experiment),
            "task_id": None if env is None else task_id(env),
            "sources": describe_sources(loop.plan),
            "resumed_totals": [],
        }
    return {
        "policy_ids": earlier.policy_ids,
        "task_id": earlier.task_id,
        "sources": sources_after_resume(earlier),
        "resumed_totals": _resumed_totals(loop, earlier),
    }


def trained_total(run: Run) -> int:
    """Return the `total_steps` that a run last trained under. The user may edit config.yaml's."""
    return RunFolder(run.path).read_record().get("total_steps", run.experiment.total_steps)


def _resumed_totals(loop: Loop, earlier: Run) -> list[JsonDict]:
    """Return the changes of `total_steps` under which the run's weights have been trained."""
    before = trained_total(earlier)
    totals = list(earlier.resumed_totals)
    while totals and totals[-1]["step"] >= loop.steps:  # No checkpoint was kept after that change.
        before = totals.pop()["from"]
    trained_with = loop.experiment.model_copy(update={"total_steps": before})
    if loop.steps and trained_with.total_rollouts != loop.total_rollouts:
        totals.append({"step": loop.steps, "from": before, "to": loop.experiment.total_steps})
    return totals
