"""The one list of checks on an environment, for both training and `covey check`."""

import warnings
from collections.abc import Callable, Iterator
from typing import NamedTuple

import jax
import numpy as np

from covey.core.errors import InputError
from covey.core.spec import UNBOUNDED, Continuous, Grid, Image, Vector
from covey.envs.checks.survey import DIM, Survey
from covey.envs.description import describe_task
from covey.envs.jax_adapter import adapter_in
from covey.envs.python.env import PythonTask
from covey.envs.unread_masks import unread_masks

WIDE = 20_000
"""A dense layer over more numbers than this is larger than the rest of a network."""
DECISIVE = 10
"""Agents are opposed if this often one gained as another lost, and they never fared alike."""
LONG = 100_000
"""Training waits this many steps before it says that something never happens."""


class Fault(NamedTuple):
    """A `refusal` means that results would be wrong. Any other fault is a warning."""

    message: str
    refusal: bool = False


class Check(NamedTuple):
    """Training applies `find` once it has taken `steps` steps, or else at its end."""

    find: Callable[[Survey], Iterator[Fault]]
    steps: int = 0


def report(survey: Survey, checks: list[Check], *, refuse: bool = True) -> list[Check]:
    """Raise the first refusal or warn of each fault, and return the checks that found none."""
    found = {check: list(check.find(survey)) for check in checks}
    faults = [fault for own in found.values() for fault in own]
    for fault in faults:
        if fault.refusal and refuse:
            raise InputError(fault.message)
    for fault in faults:
        warnings.warn(fault.message, stacklevel=1)
    return [check for check in checks if not found[check]]


def refuse_misread(survey: Survey) -> None:
    """Raise the first refusal, and leave the warnings for later."""
    for check in (_unequal_shares, _opponents_summed):
        for fault in check(survey):
            if fault.refusal:
                raise InputError(fault.message)


def needs_random_play(survey: Survey) -> bool:
    """Say whether random play could lead to a refusal. If not, training starts without it."""
    task = survey.task
    if survey.sharing_groups:
        return True
    if survey.rule == "shared":
        return isinstance(task, PythonTask) or task.pays_each_agent()
    return survey.rule == "sum" and _rule_is_a_guess(survey)


def _rule_is_a_guess(survey: Survey) -> bool:
    adapter = adapter_in(survey.task.env)
    return adapter is not None and adapter.guesses_rule and not survey.rule_chosen


def _unequal_shares(survey: Survey) -> Iterator[Fault]:
    if survey.rule == "shared" and survey.seen["unequal"]:
        yield Fault(
            "env.team_reward: the team's reward is 'shared', but the agents' rewards differ. Set "
            "env.team_reward=sum if the team earns their sum, or =opposed if they are no team.",
            refusal=True,
        )
    for name in survey.sharing_groups:
        if survey.seen[f"unequal in {name}"]:
            yield Fault(
                f"groups.{name}.team_reward: the group's reward is 'shared', but its agents' "
                "rewards differ. Set it to sum, or to opposed if they are no team.",
                refusal=True,
            )


def _opponents_summed(survey: Survey) -> Iterator[Fault]:
    if survey.rule != "sum" or survey.rule_chosen:
        return
    if survey.seen["contrary"] >= DECISIVE and not survey.seen["together"]:
        yield Fault(
            "env.team_reward: one agent has gained as another lost, and they have never gained or "
            "lost together. Set env.team_reward=opposed if they compete, or env.team_reward=sum "
            "if they are a team.",
            refusal=_rule_is_a_guess(survey),
        )


def _shared_reward_summed(survey: Survey) -> Iterator[Fault]:
    if survey.rule == "sum" and survey.seen["paid"] and not survey.seen["unequal"]:
        yield Fault(
            "All agents always got the same reward, and the return counts it "
            f"{survey.task.spec.agents} times. If it is the team's, set env.team_reward=shared."
        )


def _no_reward(survey: Survey) -> Iterator[Fault]:
    if not survey.seen["paid"]:
        yield Fault(
            f"{survey.player} earned no reward in {survey.seen['steps']:,} steps. Nothing is "
            "learned until one is found, so expect a long start, or shape the reward."
        )


def _dark_pictures(survey: Survey) -> Iterator[Fault]:
    if survey.task.vetted:
        return
    for index, layout in enumerate(jax.tree.leaves(survey.task.spec.observation)):
        if not isinstance(layout, Image) or survey.seen[f"bright {index}"]:
            continue
        if survey.seen[f"lit {index}"]:
            yield Fault(
                "An observation is read as pixels from 0 to 255, but all its values are under "
                f"{DIM}. If they are codes, set env.parts.NAME=symbols; or =grid, if they are "
                "amounts. `covey check` gives the name."
            )
        else:
            yield Fault(
                "The agents' pictures were all black for a whole rollout. Some environments draw "
                "them only with env.options.render_mode=rgb_array."
            )


def _still_observation(survey: Survey) -> Iterator[Fault]:
    if survey.task.vetted:
        return
    if not survey.seen["varied"]:
        yield Fault("The observation never changed, so an agent can only learn from its rewards.")
    elif survey.seen["continued"] and not survey.seen["moved"]:
        yield Fault(
            "The observation never changed within an episode. If it is a picture, it may be drawn "
            "only when rendered: try env.options.render_mode=rgb_array."
        )


def _no_end(survey: Survey) -> Iterator[Fault]:
    if not survey.task.horizon_known and not survey.seen["ended"]:
        yield Fault(
            f"No episode ended in {survey.seen['steps'] // survey.environments:,} steps, and the "
            "environment declares no limit. Choose one with env.max_steps."
        )


def _unread_masks(survey: Survey) -> Iterator[Fault]:
    task = survey.task
    if task.vetted or isinstance(task.spec.actions, Continuous):
        return
    reading = describe_task(task)
    if not reading["masks"]:
        adapter = adapter_in(task.env)
        info = [] if adapter is None else adapter.info_keys()
        yield from map(Fault, unread_masks([*info, *reading["observation"]]))


def _awkward_layouts(survey: Survey) -> Iterator[Fault]:
    if survey.task.vetted:
        return
    spec = survey.task.spec
    for layout in jax.tree.leaves(spec.observation):
        if isinstance(layout, Vector) and layout.size > WIDE:
            yield Fault(
                f"An observation is read as {layout.size:,} plain numbers. If it is a picture or "
                "a stack of them, set env.parts.NAME=image."
            )
        if isinstance(layout, Grid) and layout.height != layout.width == layout.channels:
            yield Fault(
                f"A board of shape {layout.shape} is read with its channels last. If they come "
                "first, set env.parts.NAME=planes."
            )
    unread = isinstance(survey.task, PythonTask) and not survey.task.env.reading.global_state
    if spec.state is not None and not unread and (size := np.prod(spec.state.shape)) > WIDE:
        yield Fault(
            f"The global state has {size:,} numbers, which QMIX and MAPPO copy at every step "
            "and read with dense layers. Set env.host.image_size, or "
            "env.global_state=false."
        )


def _unbounded_actions(survey: Survey) -> Iterator[Fault]:
    actions = survey.task.spec.actions
    if not isinstance(actions, Continuous):
        return
    if np.abs(np.broadcast_arrays(*actions.bounds)).max() >= UNBOUNDED:
        yield Fault(
            "An action has no bounds, so a policy begins with values near 0 and 1. If it needs far "
            "larger or smaller ones, give it bounds."
        )


SPEC_CHECKS = [Check(_awkward_layouts), Check(_unbounded_actions), Check(_unread_masks)]
"""These need no steps."""
ROLLOUT_CHECKS = [
    Check(_unequal_shares),
    Check(_dark_pictures),
    Check(_opponents_summed, LONG),
    Check(_shared_reward_summed, LONG),
    Check(_no_reward, LONG),
    Check(_still_observation, LONG),
    Check(_no_end, LONG),
]
