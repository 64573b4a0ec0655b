"""What a run took from other runs: whose weights, which partners, and whether they have changed."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Literal, NamedTuple

from covey.config.experiment import Experiment
from covey.core.errors import InputError
from covey.core.policy_reference import PolicyReference, stored_policy
from covey.core.settings import JsonDict
from covey.multiagent.config import is_population
from covey.planning.plan import RunPlan
from covey.runs.folder import RunFolder
from covey.runs.stored_run import StoredRun


class Ancestry(NamedTuple):
    """The policies behind one seed of a run, each by its identifier in `Run.policy_ids`.

    Attributes:
        weights: The policies whose weights the seed began with or holds as a frozen group, and
            their ancestors in turn.
        partners: The policies that the seed, or any of `weights`, trained with.
    """

    weights: frozenset[str] = frozenset()
    partners: frozenset[str] = frozenset()


def describe_sources(plan: RunPlan) -> JsonDict:
    """Return what run.json keeps of a new run's sources, whose folders may later move or change."""
    references = _source_policies(plan)
    if not references:
        return {}
    return {
        "fingerprints": {_key(reference): _fingerprint(reference) for reference in references},
        "ancestry": [
            {"weights": sorted(seed.weights), "partners": sorted(seed.partners)}
            for seed in _inherited(plan.experiment, frozenset())
        ],
    }


def ancestry(run: StoredRun, visited: frozenset[str] = frozenset()) -> list[Ancestry]:
    """Return each seed's ancestry, with the seed itself among the `weights`.

    A run of format 1 or 2 did not record it. It is then read from the folders that still exist.
    """
    if recorded := _recorded_sources(run).get("ancestry"):
        inherited = [
            Ancestry(frozenset(seed["weights"]), frozenset(seed["partners"])) for seed in recorded
        ]
    else:
        inherited = _inherited(run.experiment, visited | {run.policy_ids[0]})
    identifiers = run.policy_ids
    population = frozenset(identifiers if is_population(run.experiment.algo) else ())
    return [
        Ancestry(seed.weights | {identifier}, seed.partners | population)
        for seed, identifier in zip(inherited, identifiers, strict=True)
    ]


def why_outdated(run: StoredRun) -> str | None:
    """Return what has changed since the run began, other than settings; or None if nothing has."""
    if modules := run.changed_code():
        return f"the code in {', '.join(modules)} has changed"
    if folders := retrained_sources(run):
        return f"the policies in {', '.join(folders)} have changed"
    return None


def retrained_sources(run: StoredRun) -> list[str]:
    """Return the folders that hold other policies now than when this run took them.

    A folder that has gone is not among them: the run has its own copy of what it trained with.
    """
    changed = {
        reference.run for reference in _changed_fingerprints(run, _source_policies(run.plan))
    }
    for members in run.experiment.algo.sources().values():
        for member in members:
            source = _open_if_present(member.run)
            if source and member.lineage and member.lineage not in source.policy_ids:
                changed.add(member.run)
    return sorted(changed)


def fingerprints(run: StoredRun) -> dict[PolicyReference, str]:
    """Return a hash of each stored policy that the run used, as it was then. Old runs have none."""
    recorded = _recorded_sources(run).get("fingerprints", {})
    return {
        reference: recorded[_key(reference)]
        for reference in _source_policies(run.plan)
        if _key(reference) in recorded
    }


def warn_of_changed_opponents(run: StoredRun) -> None:
    """Warn if the policies in `eval.against` have changed. A run keeps no copy of them."""
    for reference in _changed_fingerprints(run, _opponents(run.plan)):
        warnings.warn(
            f"The policies in {reference.run} changed after {run.path} began, so the scores "
            "against them cannot be compared with its earlier ones.",
            stacklevel=1,
        )


def sources_after_resume(run: StoredRun) -> JsonDict:
    """Return `describe_sources` for a resumed run. A changed opponent then has both hashes."""
    sources = _recorded_sources(run)
    for reference, current in _changed_fingerprints(run, _opponents(run.plan)).items():
        hashes = [*sources["fingerprints"][_key(reference)].split(), current]
        sources["fingerprints"][_key(reference)] = " ".join(dict.fromkeys(hashes))
    return sources


def _changed_fingerprints(
    run: StoredRun, references: Iterable[PolicyReference]
) -> dict[PolicyReference, str]:
    """Return the current hash of each referenced policy that differs from what the run used."""
    recorded = fingerprints(run)
    changed = {}
    for reference in references:
        if reference not in recorded:
            continue
        with suppress(InputError):  # A folder that has gone does not count as changed.
            current = _fingerprint(reference)
            if current != recorded[reference]:
                changed[reference] = current
    return changed


def _inherited(experiment: Experiment, visited: frozenset[str]) -> list[Ancestry]:
    """Return what each seed takes from other runs. `visited` guards against a cycle of folders."""
    partners: set[str] = set()
    for members in experiment.algo.sources().values():
        for member in members:
            if member.lineage:
                partners.add(member.lineage)
            reference = PolicyReference(run=member.run, seed=member.seed)
            for source in _ancestry_of(reference, visited):
                if member.lineage in source.weights:  # The folder still holds that member.
                    partners |= source.weights

    seeds = [Ancestry(partners=frozenset(partners))] * experiment.seeds
    for reference in _weight_sources(experiment):
        if sources := _ancestry_of(reference, visited):
            for number, seed in enumerate(seeds):
                source = sources[number % len(sources)]  # The source's seeds are used in turn.
                seeds[number] = Ancestry(
                    seed.weights | source.weights, seed.partners | source.partners
                )
    return seeds


def _ancestry_of(reference: PolicyReference, visited: frozenset[str]) -> list[Ancestry]:
    """Return the ancestry of each referenced seed, or an empty list if the folder has gone."""
    run = _open_if_present(reference.run)
    if run is None or run.policy_ids[0] in visited:
        return []
    by_seed = ancestry(run, visited)
    return [by_seed[seed] for seed in _seeds(run, reference) if seed < len(by_seed)]


def _weight_sources(experiment: Experiment) -> Iterator[PolicyReference]:
    if experiment.init_from is not None:
        kind: Literal["best", "final"] = "best" if experiment.init_weights == "best" else "final"
        yield PolicyReference(run=experiment.init_from, policy=kind)
    for group in experiment.groups.values():
        if reference := stored_policy(group.play):
            yield reference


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


def _key(reference: PolicyReference) -> str:
    """Return the name under which run.json keeps a policy's hash. It always has the @ part."""
    return f"{reference}@final" if reference.policy == "final" else str(reference)


def _fingerprint(reference: PolicyReference) -> str:
    """Return a hash of the weights that `reference` stands for."""
    run = StoredRun(reference.run)
    digest = hashlib.sha256()
    for seed in _seeds(run, reference):
        arrays = RunFolder(run.path).read_policy(seed, str(reference.policy))
        for key in sorted(arrays):
            digest.update(arrays[key].tobytes())
    return digest.hexdigest()[:16]


def _seeds(run: StoredRun, reference: PolicyReference) -> list[int]:
    if reference.seed is not None:
        return [reference.seed]
    return [seed for seed in range(run.experiment.seeds) if seed not in run.failed_seeds]


def _recorded_sources(run: StoredRun) -> JsonDict:
    return RunFolder(run.path).read_record().get("sources") or {}


def _open_if_present(path: str) -> StoredRun | None:
    try:
        return StoredRun(path)
    except InputError:
        return None
