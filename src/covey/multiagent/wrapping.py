"""Putting a learner in the pool, league or population that its settings ask for."""

import copy
from typing import cast

from covey.learning.base import Algorithm, Learner
from covey.learning.config import LearnerConfig
from covey.learning.hooks import BaseLearner
from covey.multiagent.config import is_population, pool_of
from covey.multiagent.league import League
from covey.multiagent.pool import PartnerPool
from covey.multiagent.population import Population


def wrap_learner(learner: Learner, config: LearnerConfig) -> Learner:
    """Apply `algo.pool` or `algo.population_entropy` to the result of a `make_learner` hook."""
    pool = pool_of(config)
    if not (pool.stored or is_population(config)):
        return learner
    if isinstance(learner, PartnerPool):  # The hook has applied the pool itself.
        return learner
    if not isinstance(learner, Algorithm):
        return _wrap_inside(learner, config)
    if pool.league:
        return League(learner, pool)
    if pool.members:
        return PartnerPool(learner, pool)
    return Population(cast(BaseLearner, learner))


def _wrap_inside(users_wrapper: Learner, config: LearnerConfig) -> Learner:
    """Wrap the learner that a user's wrapper holds, since covey's wrappers need the algorithm."""
    wrapper = copy.copy(users_wrapper)
    for name, value in vars(users_wrapper).items():
        if Learner in type(value).__mro__:  # A protocol cannot be given to `isinstance`.
            vars(wrapper)[name] = wrap_learner(value, config)
    return wrapper
