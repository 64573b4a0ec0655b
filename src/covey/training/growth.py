"""Adding seeds to a stored run.

The new seeds train in a subfolder, until they are as far as the run's newest checkpoint. The run
is only read meanwhile. `merging.py` then joins the two.
"""

from contextlib import closing

import jax

from covey.config.experiment import Experiment
from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.envs.protocol import Env
from covey.evaluation.summary import summarise
from covey.maths.arrays import Arrays
from covey.multiagent.config import is_population
from covey.runs.ancestry import why_outdated
from covey.runs.folder import RunFolder
from covey.runs.identity import policy_ids
from covey.runs.migrations import FORMAT
from covey.runs.run import Run
from covey.training import saving
from covey.training.chunks import Training
from covey.training.divergence import SeedMask
from covey.training.loggers import Loggers
from covey.training.loop import Loop, check_total
from covey.training.merging import merge
from covey.training.monitor import Monitor
from covey.training.programs import MakePrograms
from covey.training.record import describe_process, trained_total


def check_seeds(run: Run, seeds: int) -> None:
    """Raise an error if the run's settings rule out going on with this many seeds."""
    old = run.experiment.seeds
    if seeds < old:
        raise InputError(
            f"seeds: {run.path} has {old} seeds, and none can be removed. Give that or more."
        )
    if seeds > old and is_population(run.experiment.algo):
        raise InputError(
            f"seeds: with algo.population_entropy, the {old} seeds of {run.path} have learned from "
            "each other, so none can be added. Train a new run with more seeds."
        )


def add_seeds(
    run: Run,
    experiment: Experiment,
    env: Env | None,
    monitor: Monitor,
    trust: bool,
    make_programs: MakePrograms | None,
) -> Training[None]:
    """Give the run the `seeds` of `experiment`, unless the monitor stops the new ones first.

    They follow the schedules that the old seeds did, through each change of `total_steps`.
    """
    _check_repeatable(run)
    old_seeds = run.experiment.seeds
    folder = RunFolder(run.path)
    subfolder = folder.new_seeds(old_seeds, experiment.seeds)
    totals = [(change["from"], change["step"]) for change in run.resumed_totals]
    totals.append((trained_total(run), None))

    old_rollouts = None
    for total_steps, until_step in totals:
        if until_step is not None and until_step <= max(subfolder.checkpoints.steps(), default=0):
            continue
        with_total = experiment.model_copy(update={"total_steps": total_steps})
        only_new = with_total.model_copy(update={"seeds": experiment.seeds - old_seeds})
        loop = _NewSeeds(only_new, env, subfolder, monitor, make_programs, old_seeds)
        if old_rollouts is None:
            old_rollouts, finished_early_of = _read_progress(folder, loop, old_seeds)
            check_total(experiment, old_rollouts)
        loop.stop_at = old_rollouts
        if until_step is not None:
            loop.stop_at = min(old_rollouts, until_step // experiment.algo.rollout_size)
        elif finished_early_of == loop.total_rollouts:
            loop.finish_at = old_rollouts
        result = yield from _train(loop, run, with_total, trust)
        if loop.rollouts < loop.stop_at:
            return
    merge(run, loop, result)


def _read_progress(folder: RunFolder, loop: Loop, seeds: int) -> tuple[int, int]:
    """Check the run's checkpoint, and return its rollouts and its `finished_early_of`."""
    checkpoint = saving.load(folder, loop.programs, seeds)
    assert checkpoint is not None
    return checkpoint.state.rollouts.item(0), checkpoint.finished_early_of


def _train(loop: Loop, run: Run, experiment: Experiment, trust: bool) -> Training[JsonDict | None]:
    """Start or resume the new seeds. Monitors and trackers see them as part of the run."""
    if loop.folder.checkpoints.steps():
        loop.restore(trust)
    else:
        loop.read_sources(trust)
    if loop.rollouts > loop.stop_at:  # The run has lost its newest checkpoint since they began.
        raise InputError(
            f"seeds: the new seeds are ahead of the others. Delete {loop.folder.path} to start "
            "them again."
        )
    loop.prepare()
    loop.folder.path.mkdir(exist_ok=True)
    loop.folder.rewind(loop.steps)
    record = describe_process(loop) | {"new_seeds": list(loop.mesh.seed_numbers)}
    with closing(Loggers(loop.monitor, loop.mesh.first_seed)) as loggers:
        loop.monitor = loggers
        loggers.started(run.path, experiment, record)
        return (yield from loop.run(before_writing=lambda: None))


def _check_repeatable(run: Run) -> None:
    """Raise an error unless new seeds would be repeats of what the old seeds did."""
    if jax.process_count() > 1:
        raise InputError("seeds: add them in a single process, with COVEY_PROCESSES=1.")
    reason = why_outdated(run)
    if run.status == "diverged":
        reason = "it has diverged"
    elif run.experiment.env.format == FORMAT and policy_ids(run.experiment) != run.policy_ids:
        reason = "its config.yaml has been edited"
    if reason:
        raise InputError(
            f"seeds: none can be added to {run.path}, because {reason}. "
            "Train a new run with more seeds."
        )


class _NewSeeds(Loop):
    """The loop of the new seeds. They go as far as the old seeds did, whatever becomes of them."""

    def _finish_early(self) -> None:
        """Ignore the monitor's request, since all the seeds of a run take the same steps."""

    def _can_go_on_without(self, failed: SeedMask) -> bool:
        return True  # Some of the old seeds are healthy.

    def _summarise(self, stats: Arrays) -> JsonDict:
        """Summarise the episodes. If all the seeds have failed, merging leaves them out."""
        return summarise(stats, [] if self.failed.all() else self.failed_seeds)

    def _conclude(self, result: JsonDict) -> None:
        """Leave the diagnosis until the result has been merged, and has every seed's number."""
