"""The checks of an environment that both training and `covey check` apply.

Each check is a function that takes a `Survey`, and yields the problems that it finds.
"""

import warnings
from collections.abc import Callable, Iterator
from itertools import chain
from typing import NamedTuple

import jax
import numpy as np

from covey.core.errors import InputError
from covey.core.spec import UNBOUNDED, Continuous, Grid, Image, Vector
from covey.envs.checks.survey import BRIGHT_PIXEL, Survey
from covey.envs.description import describe_task
from covey.envs.jax_adapter import find_jax_adapter
from covey.envs.python.env import PythonTask
from covey.envs.unread_masks import unread_masks

LARGE_INPUT = 20_000
"""A dense layer over more numbers than this is larger than the rest of a network."""
MIN_OPPOSED_STEPS = 10
"""The number of steps on which one agent must gain as another loses, to suggest opponents."""
EVIDENCE_STEPS = 100_000
"""Training waits this many steps before it concludes that something never happens."""


class EnvProblem(NamedTuple):
    """A problem with an environment. It is an error if results would be wrong, else a warning."""

    message: str
    is_error: bool = False


class Check(NamedTuple):
    """A check, which training applies once it has taken `steps` steps, or else when it ends."""

    find: Callable[[Survey], Iterator[EnvProblem]]
    steps: int = 0


def report(survey: Survey, checks: list[Check], *, refuse: bool = True) -> list[Check]:
    """Apply the checks, and return those that found nothing.

    The first error is raised. If there is none, or `refuse` is false, each problem is a warning.
    """
    problems_by_check = {check: list(check.find(survey)) for check in checks}
    problems = list(chain.from_iterable(problems_by_check.values()))
    for problem in problems:
        if problem.is_error and refuse:
            raise InputError(problem.message)
    for problem in problems:
        warnings.warn(problem.message, stacklevel=1)
    return [check for check in checks if not problems_by_check[check]]


def check_team_reward(survey: Survey) -> None:
    """Raise an error if the team reward is read wrongly. Warnings are left for `report`."""
    for check in (_shared_rewards_differ, _opponents_summed):
        for problem in check(survey):
            if problem.is_error:
                raise InputError(problem.message)


def needs_random_play(survey: Survey) -> bool:
    """Return whether random play could reveal an error. If not, training starts without it."""
    task = survey.task
    if survey.sharing_groups:
        return True
    if survey.team_reward_to_check == "shared":
        return isinstance(task, PythonTask) or task.pays_each_agent()
    return survey.team_reward_to_check == "sum" and _team_reward_is_guess(survey)


def _team_reward_is_guess(survey: Survey) -> bool:
    adapter = find_jax_adapter(survey.task.env)
    if adapter is None or survey.user_chose_team_reward:
        return False
    return adapter.team_reward_is_guess


def _shared_rewards_differ(survey: Survey) -> Iterator[EnvProblem]:
    if survey.team_reward_to_check == "shared" and survey.seen["unequal rewards"]:
        yield EnvProblem(
            "env.team_reward: the team's reward is 'shared', but the agents' rewards differ. Set "
            "env.team_reward=sum if the team earns their sum, or =opposed if they compete.",
            is_error=True,
        )
    for name in survey.sharing_groups:
        if survey.seen[f"unequal rewards in {name}"]:
            yield EnvProblem(
                f"groups.{name}.team_reward: the group's reward is 'shared', but its agents' "
                "rewards differ. Set it to sum, or to opposed if they compete.",
                is_error=True,
            )


def _opponents_summed(survey: Survey) -> Iterator[EnvProblem]:
    if survey.team_reward_to_check != "sum" or survey.user_chose_team_reward:
        return
    if (
        survey.seen["gain and loss"] >= MIN_OPPOSED_STEPS
        and not survey.seen["all gain or all lose"]
    ):
        yield EnvProblem(
            "env.team_reward: one agent has gained as another lost, and they have never gained or "
            "lost together. Set env.team_reward=opposed if they compete, or env.team_reward=sum "
            "if they are a team.",
            is_error=_team_reward_is_guess(survey),
        )


def _shared_reward_summed(survey: Survey) -> Iterator[EnvProblem]:
    if (
        survey.team_reward_to_check == "sum"
        and survey.seen["any reward"]
        and not survey.seen["unequal rewards"]
    ):
        yield EnvProblem(
            "All agents always got the same reward, and the return counts it "
            f"{survey.task.spec.agents} times. If it is the team's, set env.team_reward=shared."
        )


def _no_reward(survey: Survey) -> Iterator[EnvProblem]:
    if not survey.seen["any reward"]:
        yield EnvProblem(
            f"{survey.player} earned no reward in {survey.seen['steps']:,} steps. Nothing is "
            "learned until one is found, so expect a long start, or shape the reward."
        )


def _dark_images(survey: Survey) -> Iterator[EnvProblem]:
    if survey.task.known_good:
        return
    for index, layout in enumerate(jax.tree.leaves(survey.task.spec.observation)):
        if not isinstance(layout, Image) or survey.seen[f"image {index} bright"]:
            continue
        if survey.seen[f"image {index} not black"]:
            yield EnvProblem(
                "An observation is read as pixels from 0 to 255, but all its values are under "
                f"{BRIGHT_PIXEL}. If they are codes, set env.parts.NAME=symbols; if they are "
                "amounts, set it to grid. `covey check` gives the name."
            )
        else:
            yield EnvProblem(
                "The agents' pictures were all black for a whole rollout. Some environments draw "
                "them only with env.options.render_mode=rgb_array."
            )


def _constant_observation(survey: Survey) -> Iterator[EnvProblem]:
    if survey.task.known_good:
        return
    if not survey.seen["observation varied"]:
        yield EnvProblem(
            "The observation never changed, so an agent can only learn from its rewards."
        )
    elif survey.seen["episode continued"] and not survey.seen["observation changed in episode"]:
        yield EnvProblem(
            "The observation never changed within an episode. If it is a picture, it may be drawn "
            "only when rendered: try env.options.render_mode=rgb_array."
        )


def _no_episode_ends(survey: Survey) -> Iterator[EnvProblem]:
    if not survey.task.horizon_known and not survey.seen["episode ended"]:
        yield EnvProblem(
            f"No episode ended in {survey.seen['steps'] // survey.environments:,} steps, and the "
            "environment declares no limit. Choose one with env.max_steps."
        )


def _unread_masks(survey: Survey) -> Iterator[EnvProblem]:
    task = survey.task
    if task.known_good or isinstance(task.spec.actions, Continuous):
        return
    description = describe_task(task)
    if not description["masks"]:
        adapter = find_jax_adapter(task.env)
        info = [] if adapter is None else adapter.info_keys()
        for message in unread_masks([*info, *description["observation"]]):
            yield EnvProblem(message)


def _suspicious_layouts(survey: Survey) -> Iterator[EnvProblem]:
    if survey.task.known_good:
        return
    spec = survey.task.spec
    for layout in jax.tree.leaves(spec.observation):
        if isinstance(layout, Vector) and layout.size > LARGE_INPUT:
            yield EnvProblem(
                f"An observation is read as {layout.size:,} plain numbers. If it is a picture or "
                "a stack of them, set env.parts.NAME=image."
            )
        # A shape such as (3, 8, 8) is probably a square board with its channels first.
        if isinstance(layout, Grid) and layout.height != layout.width == layout.channels:
            yield EnvProblem(
                f"A board of shape {layout.shape} is read with its channels last. If they come "
                "first, set env.parts.NAME=planes."
            )
    state_is_unused = (
        isinstance(survey.task, PythonTask) and not survey.task.env.adapter_options.global_state
    )
    if spec.state is None or state_is_unused:
        return
    size = np.prod(spec.state.shape)
    if size > LARGE_INPUT:
        yield EnvProblem(
            f"The global state has {size:,} numbers, which QMIX and MAPPO copy at every step "
            "and read with dense layers. Set env.host.image_size, or "
            "env.global_state=false."
        )


def _unbounded_actions(survey: Survey) -> Iterator[EnvProblem]:
    actions = survey.task.spec.actions
    if not isinstance(actions, Continuous):
        return
    if np.abs(np.broadcast_arrays(*actions.bounds)).max() >= UNBOUNDED:
        yield EnvProblem(
            "An action has no bounds, so a policy begins with values near 0 and 1. If it needs far "
            "larger or smaller ones, give it bounds."
        )


SPEC_CHECKS = [Check(_suspicious_layouts), Check(_unbounded_actions), Check(_unread_masks)]
"""The checks that need only the spec. Those in `ROLLOUT_CHECKS` need steps to be played."""
ROLLOUT_CHECKS = [
    Check(_shared_rewards_differ),
    Check(_dark_images),
    Check(_opponents_summed, EVIDENCE_STEPS),
    Check(_shared_reward_summed, EVIDENCE_STEPS),
    Check(_no_reward, EVIDENCE_STEPS),
    Check(_constant_observation, EVIDENCE_STEPS),
    Check(_no_episode_ends, EVIDENCE_STEPS),
]
