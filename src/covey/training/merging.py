"""Joining new seeds to a stored run, once they are as far as its newest checkpoint."""

import warnings
from typing import Any

import jax
import numpy as np

from covey.core.settings import JsonDict
from covey.evaluation.summary import add_group_scores, scores_by_seed, summarise
from covey.maths.batching import Tree
from covey.planning.plan import RunPlan, read_plan
from covey.runs.ancestry import describe_sources
from covey.runs.folder import METRICS, TIMES, RunFolder
from covey.runs.identity import policy_ids
from covey.runs.run import Run
from covey.training import saving
from covey.training.loop import Loop
from covey.training.progress import MetricsAccumulator
from covey.training.record import describe_process, trained_total
from covey.training.saving import Checkpoint


def merge(run: Run, loop: Loop, new_result: JsonDict | None) -> None:
    """Add the seeds that `loop` has trained to the run's files, all at once."""
    folder = RunFolder(run.path)
    old_seeds = run.experiment.seeds
    experiment = run.experiment.model_copy(update={"seeds": loop.mesh.seed_numbers.stop})
    plan = read_plan(experiment)
    old = saving.load(folder, loop.programs, old_seeds)
    new = saving.load(loop.folder, loop.programs)
    assert old is not None and new is not None
    checkpoint = _join_checkpoints(old, new)
    # A seed's final evaluation may have failed after its checkpoint was written.
    failed = np.flatnonzero(old.failed).tolist() + [old_seeds + seed for seed in loop.failed_seeds]
    if run.result:
        failed = sorted({*failed, *run.failed_seeds})

    record = _grown_record(run, loop, plan)
    record.update(status="interrupted", failed_seeds=failed)
    if run.result and new_result and _is_comparable(run.result, new_result):
        result = new_result | _join_summaries(run.result, new_result, failed, plan)
        best = (run.result["absolute"], new_result["absolute"])
        result["absolute"] = _join_summaries(*best, failed, plan)
        result["absolute"]["steps"] = checkpoint.best.latest.tolist()
        result["steps_per_second"] = loop.steps * experiment.seeds / checkpoint.seconds
        record.update(status="finished", result=result)

    with folder.growing(loop.folder, old_seeds) as (grown, checkpoints):
        grown.write_experiment(experiment)
        grown.write_record(record)
        _join_logs(folder, loop.folder, grown, loop.steps)
        _join_baselines(folder, loop.folder, grown)
        checkpoints.save(loop.steps, saving.named_arrays(grown, loop.steps, checkpoint))
    if "result" in record:
        loop.warn_of(loop.diagnosis.conclude(record["result"]))


def _grown_record(run: Run, loop: Loop, plan: RunPlan) -> JsonDict:
    """Return run.json with the ids and the ancestry of the new seeds, and with no result."""
    old_seeds = run.experiment.seeds
    process = describe_process(loop)
    record = process | RunFolder(run.path).read_record()
    for package, version in process["versions"].items():
        if (earlier := record["versions"].get(package, version)) != version:
            warnings.warn(
                f"The new seeds of {run.path} trained with {package} {version}, and its first "
                f"{old_seeds} with {earlier}.",
                stacklevel=1,
            )
    del record["format"]
    record.pop("result", None)
    record["total_steps"] = trained_total(run)
    record["policy_ids"] = run.policy_ids + policy_ids(plan.experiment)[old_seeds:]
    if ancestry := (record.get("sources") or {}).get("ancestry"):
        ancestry.extend(describe_sources(plan)["ancestry"][old_seeds:])
    return record


def _concatenate(old: Tree, new: Tree) -> Tree:
    return jax.tree.map(lambda *parts: np.concatenate(parts), old, new)


def _in_both(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    """Concatenate the entries that both have. A run of an earlier release may have fewer."""
    return {name: _concatenate(old[name], new[name]) for name in old if name in new}


def _join_checkpoints(old: Checkpoint, new: Checkpoint) -> Checkpoint:
    new_state = new.state
    if old.state.collector is None:  # The old seeds' environments no longer fit.
        new_state = new_state._replace(collector=None)
    old_budget = {name: np.broadcast_to(x, old.failed.shape) for name, x in old.budget.items()}
    return old._replace(
        state=_concatenate(old.state, new_state),
        best=_concatenate(old.best, new.best),
        metrics=MetricsAccumulator(_in_both(old.metrics.sums, new.metrics.sums)),
        seconds=old.seconds + new.seconds,
        failed=_concatenate(old.failed, new.failed),
        budget=_in_both(old_budget, new.budget),
    )


def _is_comparable(old: JsonDict, new: JsonDict) -> bool:
    """Return whether two results can be joined. If not, a resume scores all the seeds again."""
    return old["steps"] == new["steps"] and scores_by_seed(old).keys() == scores_by_seed(new).keys()


def _join_summaries(old: JsonDict, new: JsonDict, failed: list[int], plan: RunPlan) -> JsonDict:
    """Summarise the seeds of both summaries. Each seed's mean stands for all its episodes."""
    old_scores = scores_by_seed(old)
    by_seed = {name: old_scores[name] + scores for name, scores in scores_by_seed(new).items()}
    by_seed["agent_returns"] = []
    episodes = []
    for part in (old, new):
        seeds = len(part["returns"])
        by_seed["agent_returns"] += [part["agent_returns"]] * seeds
        episodes += part.get("episodes_by_seed", [part["episodes"]] * seeds)
    stats = {name: np.array(scores, float)[:, None] for name, scores in by_seed.items()}
    summary = summarise(stats, failed) | {"episodes": min(episodes)}
    if min(episodes) < max(episodes):
        summary["episodes_by_seed"] = episodes
    return add_group_scores(summary, plan.groups, plan.matchups)


def _join_logs(old: RunFolder, new: RunFolder, grown: RunFolder, steps: int) -> None:
    """Write both logs in order of step. The time up to a step is that of both sets of seeds."""
    rows = [row for row in old.read_log(METRICS) + new.read_log(METRICS) if row["step"] <= steps]
    grown.append_log(METRICS, sorted(rows, key=lambda row: row["step"]))
    added = {row["step"]: row["seconds"] for row in new.read_log(TIMES)}
    times = [row for row in old.read_log(TIMES) if row["step"] <= steps]
    for row in times:
        row["seconds"] += added.get(row["step"], 0)
    grown.append_log(TIMES, times)


def _join_baselines(old: RunFolder, new: RunFolder, grown: RunFolder) -> None:
    """Add the new seeds' untrained scores. The score of random play stays as it was."""
    baselines = old.read_baselines()
    if baselines is None:
        return
    new_baselines = new.read_baselines()
    added = new_baselines.untrained if new_baselines else {}
    untrained = {name: x + added[name] for name, x in baselines.untrained.items() if name in added}
    grown.write_baselines(baselines._replace(untrained=untrained))
