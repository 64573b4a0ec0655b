"""The settings that say how a copy of an environment is to be read, as workers are sent them."""

from collections.abc import Mapping
from typing import NamedTuple


class Reading(NamedTuple):
    """Settings under `env`. Once a trial copy has shown the number of `agents`, it is here."""

    image_size: int | None = None
    parts: Mapping[str, str] = {}
    wrappers: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    global_state: bool = True
    masks: str = "anywhere"
    agents: int | None = None
    finds_sides: bool = True


PLAINLY = Reading()


class Facts(NamedTuple):
    """What a trial copy showed, besides its spec.

    Attributes:
        names: The agents', by seat.
        parts: A few words on how each part of the observation is read, by its name in `env.parts`.
        masks: Where its masks come from, if it has any.
        doubts: Warnings.
    """

    names: tuple[str, ...]
    parts: dict[str, str]
    masks: str | None
    doubts: tuple[str, ...]
