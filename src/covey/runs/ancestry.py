"""What a run took from other runs: whose weights, which partners, and whether they have changed."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from covey.config.experiment import Experiment
from covey.core.errors import InputError
from covey.core.policy_reference import (
    PolicyReference,
    stored_policy,
)
from covey.core.settings import JsonDict
from covey.planning.plan import RunPlan
from covey.runs.folder import RunFolder
from covey.runs.stored_run import StoredRun


class Ancestry(NamedTuple):
    """The policies behind one seed of a run, each by its identifier in `Run.policy_ids`.

    Attributes:
        weights: Those whose weights it began with, or holds as a frozen group, however indirectly.
        partners: Those that it, or any of `weights`, trained with.
    """

    weights: frozenset[str] = frozenset()
    partners: frozenset[str] = frozenset()


def describe_sources(plan: RunPlan) -> JsonDict:
    """Return what run.json keeps of a new run's sources, whose folders may later move or change."""
    names = _source_policies(plan)
    if not names:
        return {}
    return {
        "fingerprints": {str(name): _fingerprint(name) for name in names},
        "ancestry": [
            {"weights": sorted(seed.weights), "partners": sorted(seed.partners)}
            for seed in _inherited(plan.experiment, frozenset())
        ],
    }


def ancestry(run: StoredRun, visited: frozenset[str] = frozenset()) -> list[Ancestry]:
    """Return each seed's ancestry, with the seed itself among the `weights`.

    A run of format 1 or 2 did not record it. It is then read from the folders that still exist.
    """
    if recorded := _recorded(run).get("ancestry"):
        inherited = [Ancestry(frozenset(x["weights"]), frozenset(x["partners"])) for x in recorded]
    else:
        inherited = _inherited(run.experiment, visited | {run.policy_ids[0]})
    own = run.policy_ids
    population = frozenset(own if run.experiment.algo.couples_seeds else ())
    return [
        Ancestry(seed.weights | {identifier}, seed.partners | population)
        for seed, identifier in zip(inherited, own, strict=True)
    ]


def retrained_sources(run: StoredRun) -> list[str]:
    """Return the folders that hold other policies now than when this run took them.

    A folder that has gone is not among them: the run has its own copy of what it trained with.
    """
    changed = {name.run for name in _changed(run, _source_policies(run.plan))}
    for members in run.experiment.algo.sources().values():
        for member in members:
            source = _open(member.run)
            if source and member.lineage and member.lineage not in source.policy_ids:
                changed.add(member.run)
    return sorted(changed)


def fingerprints(run: StoredRun) -> dict[PolicyReference, str]:
    """Return a hash of each stored policy that the run used, as it was then. Old runs have none."""
    recorded = _recorded(run).get("fingerprints", {})
    names = (name for name in _source_policies(run.plan) if str(name) in recorded)
    return {name: recorded[str(name)] for name in names}


def warn_of_changed_opponents(run: StoredRun) -> None:
    """A run keeps no copy of `eval.against`, so it meets whatever those folders hold now."""
    for name in _changed(run, _opponents(run.plan)):
        warnings.warn(
            f"The policies in {name.run} changed after {run.path} began, so the scores against "
            "them cannot be compared with its earlier ones.",
            stacklevel=1,
        )


def sources_after_resume(run: StoredRun) -> JsonDict:
    """Return `describe_sources` for a run that goes on. A changed opponent then has both hashes."""
    sources = _recorded(run)
    for name, present in _changed(run, _opponents(run.plan)).items():
        met = [*sources["fingerprints"][str(name)].split(), present]
        sources["fingerprints"][str(name)] = " ".join(dict.fromkeys(met))
    return sources


def _changed(run: StoredRun, names: Iterable[PolicyReference]) -> dict[PolicyReference, str]:
    """Return the present hash of each of `names` that is no longer what the run used."""
    recorded = fingerprints(run)
    changed = {}
    for name in names:
        with suppress(InputError):
            if name in recorded and (present := _fingerprint(name)) != recorded[name]:
                changed[name] = present
    return changed


def _inherited(experiment: Experiment, visited: frozenset[str]) -> list[Ancestry]:
    """Return what each seed takes from other runs. `visited` guards against a cycle of folders."""
    partners: set[str] = set()
    for members in experiment.algo.sources().values():
        for member in members:
            if member.lineage:
                partners.add(member.lineage)
            name = PolicyReference(run=member.run, seed=member.seed)
            for source in _ancestry_of(name, visited):
                if member.lineage in source.weights:  # The folder still holds that member.
                    partners |= source.weights

    seeds = [Ancestry(partners=frozenset(partners))] * experiment.seeds
    for name in _weight_sources(experiment):
        if sources := _ancestry_of(name, visited):
            for number, seed in enumerate(seeds):
                source = sources[number % len(sources)]  # A source's seeds are dealt out in turn.
                seeds[number] = Ancestry(
                    seed.weights | source.weights, seed.partners | source.partners
                )
    return seeds


def _ancestry_of(name: PolicyReference, visited: frozenset[str]) -> list[Ancestry]:
    """Return the ancestry of each seed that `name` stands for, or none if its folder has gone."""
    run = _open(name.run)
    if run is None or run.policy_ids[0] in visited:
        return []
    each = ancestry(run, visited)
    return [each[seed] for seed in _seeds(run, name) if seed < len(each)]


def _weight_sources(experiment: Experiment) -> Iterator[PolicyReference]:
    if experiment.init_from is not None:
        kind: Literal["best", "final"] = "best" if experiment.init_weights == "best" else "final"
        yield PolicyReference(run=experiment.init_from, policy=kind)
    for group in experiment.groups.values():
        if name := stored_policy(group.play):
            yield name


def training_sources(experiment: Experiment) -> Iterator[PolicyReference]:
    """Yield every stored policy that the experiment starts from or trains with."""
    yield from _weight_sources(experiment)
    for members in experiment.algo.sources().values():
        for member in members:
            yield PolicyReference.model_construct(
                run=member.run, seed=member.seed, policy=member.policy
            )


def _opponents(plan: RunPlan) -> list[PolicyReference]:
    references = map(stored_policy, plan.opponents.values())
    return [reference for reference in references if reference]


def _source_policies(plan: RunPlan) -> list[PolicyReference]:
    return [*training_sources(plan.experiment), *_opponents(plan)]


def _fingerprint(name: PolicyReference) -> str:
    """Return a hash of the weights that `name` stands for."""
    run = StoredRun(name.run)
    digest = hashlib.sha256()
    for seed in _seeds(run, name):
        arrays = RunFolder(run.path).read_policy(seed, str(name.policy))
        for key in sorted(arrays):
            digest.update(arrays[key].tobytes())
    return digest.hexdigest()[:16]


def _seeds(run: StoredRun, name: PolicyReference) -> list[int]:
    if name.seed is not None:
        return [name.seed]
    return [seed for seed in range(run.experiment.seeds) if seed not in run.failed_seeds]


def _recorded(run: StoredRun) -> JsonDict:
    return RunFolder(run.path).read_record().get("sources") or {}


def _open(path: str) -> StoredRun | None:
    try:
        return StoredRun(path)
    except InputError:
        return None
