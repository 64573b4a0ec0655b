"""The other players in an evaluation: the opponents in `eval.against`, and a pool's partners."""

import jax
import numpy as np

from covey.core.errors import InputError, blamed_on_setting
from covey.core.policy_reference import PolicyReference, stored_policy
from covey.core.spec import EnvSpec
from covey.maths.arrays import by_name, with_leaves
from covey.maths.averages import UNSHARDED
from covey.maths.batching import take
from covey.planning.learner import build_learner
from covey.planning.plan import RunPlan
from covey.policies.policy import AbstractPolicy
from covey.policies.scripted import fixed_policy
from covey.runs.folder import RunFolder
from covey.runs.migrations import upgrade_weights
from covey.runs.references import PolicyLoader
from covey.runs.stored_run import StoredRun


def load_opponents(
    plan: RunPlan, spec: EnvSpec, loader: PolicyLoader, scored: StoredRun | None = None
) -> dict[str, list[AbstractPolicy]]:
    """Return, under each opponent's label, the policy that each seed meets.

    Seed n meets a stored run's seed n + 1. `scored` is the stored run that is being evaluated, if
    any. Against itself, each of its seeds meets the next one that has not failed.
    """
    seeds = plan.experiment.seeds
    opponents = {}
    for label, player in plan.opponents.items():
        reference = stored_policy(player)
        if reference is None:
            opponents[label] = [fixed_policy(player, spec, "eval.against")] * seeds
            continue
        with blamed_on_setting(f"{player} cannot be played against"):
            run = loader.open(reference.run)
            if scored and reference.seed is None and _is_same_run(run, scored):
                held_out = _held_out_seeds(run, reference)
                policies = [loader.read(reference.with_seed(seed), spec) for seed in held_out]
            else:
                policies = loader.read_in_turn(reference, spec, seeds, first=1)
        algorithms = " and ".join(sorted({algo.name for algo in run.plan.algorithms.values()}))
        with blamed_on_setting(f"eval.against: {player}, a run of {algorithms}"):
            _check_opponent(policies[0], plan)
        opponents[label] = policies
    return opponents


def join_stored_partners(
    folder: RunFolder, plan: RunPlan, spec: EnvSpec, policies: list[AbstractPolicy]
) -> list[AbstractPolicy] | None:
    """Return each policy together with the pool that it trained with.

    The run's checkpoint holds the pool. Return None if the checkpoints have been deleted.
    """
    stored = folder.checkpoints.load_newest(("learner/pool/members",))
    if stored is None:
        return None
    learner = build_learner(plan, spec, UNSHARDED)
    shapes = {"learner": jax.eval_shape(learner.init, jax.random.key(0))}
    members = upgrade_weights(take(stored, (0, 0)), by_name(shapes))  # Seeds share one pool.
    state = with_leaves(shapes, members)["learner"]
    return [learner.with_partners(state, policy) for policy in policies]


def _check_opponent(policy: AbstractPolicy, plan: RunPlan) -> None:
    """Raise an error if the policy cannot play the seats that a match-up leaves to it."""
    for matchup in plan.matchups:
        for seats in matchup.assignments:
            policy.check_takes(set(range(policy.spec.agents)) - set(seats))


def _held_out_seeds(run: StoredRun, reference: PolicyReference) -> list[int]:
    """Return, for each seed of the run, the next one that has not failed."""
    live = run.live_seeds()
    if len(live) < 2 and "policy" not in reference.model_fields_set:
        raise InputError(
            "it is the run that is being scored, and it has no second seed to hold out as the "
            "opponent. Name another run, train with seeds=2, or write "
            f"{reference.run}:{live[0]} for self-play."
        )
    seeds = range(run.experiment.seeds)
    return [next((other for other in live if other > seed), live[0]) for seed in seeds]


def _is_same_run(run: StoredRun, other: StoredRun) -> bool:
    """Return whether the two runs are one folder, or copies of one."""
    if run.policy_ids != other.policy_ids:
        return False
    weights = RunFolder(run.path).read_policy(0, "final")
    other_weights = RunFolder(other.path).read_policy(0, "final")
    return all(
        np.array_equal(array, other_weights.get(name, ())) for name, array in weights.items()
    )
