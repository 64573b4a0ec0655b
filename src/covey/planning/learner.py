"""Building the learner that a plan describes."""

from functools import partial

from covey.config.registry import find_algorithm, make_learner
from covey.core.errors import InputError
from covey.core.spec import EnvSpec
from covey.learning.base import Learner
from covey.maths.averages import Shards
from covey.multiagent.config import is_population, pool_of
from covey.multiagent.groups import Frozen, GroupLearner
from covey.planning.groups import blamed_on_group, group_algorithm
from covey.planning.plan import RunPlan
from covey.policies.scripted import fixed_policy


def build_learner(plan: RunPlan, spec: EnvSpec, shards: Shards) -> Learner:
    """Return the one learner that the training loop sees. It may hold a learner for each group."""
    if not plan.has_several_groups:
        return make_learner(plan.experiment.algo, spec, shards)
    learners = {name: _group_learner(plan, name, spec, shards) for name in plan.groups}
    return GroupLearner(learners, plan.groups, spec)


def _group_learner(plan: RunPlan, name: str, whole_spec: EnvSpec, shards: Shards) -> Learner:
    """Return one group's learner. A group that does not learn gets a `Frozen` one."""
    group = plan.groups[name]
    if not set(group.seat_indices) <= set(group.policy_seats(whole_spec)):
        seats = list(group.trained_seats)
        raise InputError(
            f"groups.{name}.play: that policy was trained for seats {seats}, and cannot play any "
            "others."
        )
    spec = group.spec(whole_spec)
    if name in plan.frozen:
        algo = group_algorithm(plan.experiment, name)
        return Frozen(partial(find_algorithm(algo.name).make_policy, algo, spec))
    if name not in plan.algorithms:
        return Frozen(lambda _: fixed_policy(group.play, spec, f"groups.{name}.play"))

    algo = plan.algorithms[name]
    if algo.sources() or pool_of(algo).league:
        raise InputError(
            "algo.pool: a pool needs one learner that can take any seat. With several groups, "
            "freeze one with groups.NAME.play=RUN. For self-play, put all seats in one group."
        )
    if is_population(algo):
        raise InputError(
            f"groups.{name}: algo.population_entropy cannot be used in a run with several groups. "
            "Set it to 0."
        )
    with blamed_on_group(name):
        return make_learner(algo, spec, shards)
