"""The settings that say how a copy of an environment is to be read, as workers are sent them."""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from covey.core.spec import EnvSpec
from covey.envs.python.records import record_type
from covey.envs.python.registrations import Key


class AdapterOptions(NamedTuple):
    """Settings under `env`, and then what a trial copy has shown.

    Attributes:
        agents: Their number, once it is set or found.
        finds_sides: Nothing has settled yet whether the agents are opposed.
        seconds_for_sides: After this long, random play gives up on finding that out.
        registrations: The pickled entries of the caller's registries.
        ignored_masks: The places whose masks are for actions that a wrapper then changes.
        own_rewards: Scores are read from beneath the wrappers, which may change rewards.
        task_wrapper: The name of a wrapper that plays a part of the task, and so pays its rewards.
    """

    image_size: int | None = None
    parts: Mapping[str, str] = {}
    wrappers: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    global_state: bool = True
    masks: str = "anywhere"
    agents: int | None = None
    finds_sides: bool = True
    seconds_for_sides: float = math.inf
    format: int = 3
    registrations: Mapping[Key, bytes] = {}
    ignored_masks: tuple[str, ...] = ()
    own_rewards: bool = False
    task_wrapper: str | None = None


PLAINLY = AdapterOptions()


def record_type_of(spec: EnvSpec, reading: AdapterOptions) -> np.dtype:
    """Return the type of a step's record, with room for `Outcome.scores` if those are read."""
    plain = record_type(spec, len(reading.metrics))
    if not reading.own_rewards:
        return plain
    return np.dtype([*plain.descr, ("scores", "float32", (1 + spec.agents,))])


class Facts(NamedTuple):
    """What a trial copy showed, besides its spec.

    Attributes:
        names: The agents', by seat.
        parts: A few words on how each part of the observation is read, by its name in `env.parts`.
        masks: Where its masks come from, if it has any.
        doubts: Warnings.
        sides_known: Whether its agents are opposed is known, or did not have to be found out.
        ignored_masks: As in `AdapterOptions`.
        own_rewards: As in `AdapterOptions`.
        task_wrapper: As in `AdapterOptions`.
        running_normaliser: It has a NormalizeObservation that was switched off.
        running_rewards: The name of a wrapper whose rewards depend on earlier episodes.
        state_fault: What its state() raised, if it failed.
    """

    names: tuple[str, ...]
    parts: dict[str, str]
    masks: str | None
    doubts: tuple[str, ...]
    sides_known: bool = True
    ignored_masks: tuple[str, ...] = ()
    own_rewards: bool = False
    task_wrapper: str | None = None
    running_normaliser: bool = False
    running_rewards: str | None = None
    state_fault: str | None = None
