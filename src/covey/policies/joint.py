"""Policies that are made of others, each in some of the seats."""

from collections.abc import Collection, Mapping
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from covey.core.errors import blamed_on_setting
from covey.core.groups import GroupConfig, Groups, Places
from covey.core.rollout import TimeStep, of_seats
from covey.core.spec import EnvSpec
from covey.maths.batching import select
from covey.networks.custom import Custom
from covey.policies.messages import has_users_classes
from covey.policies.policy import AbstractPolicy, Action, Noise, sits
from covey.policies.scripted import ScriptedPolicy


class _Composite(AbstractPolicy):
    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None) -> tuple[Any, Action]:
        return self.perform(carry, timestep, noise, greedy=False)


class Lineup(_Composite):
    """Each group's policy in its own seats."""

    parts: dict[str, AbstractPolicy]
    groups: tuple[tuple[str, GroupConfig], ...] = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)

    @property
    def stochastic(self) -> bool:  # type: ignore[override]
        return any(part.stochastic for part in self.parts.values())

    @property
    def decentralised(self) -> bool:  # type: ignore[override]
        return all(part.decentralised for part in self.parts.values())

    @property
    def reads_reward(self) -> bool:
        return any(part.reads_reward for part in self.parts.values())

    def __check_init__(self) -> None:
        for name, group in self.groups:
            if not group.learns:
                algorithm = group.algo.get("name")
                with blamed_on_setting(f"groups.{name}.play: {group.play}, a run of {algorithm}"):
                    self.parts[name].check_takes([*map(group.reads(self.spec).index, group.places)])

    def check_takes(self, seats: Collection[int]) -> None:
        for name, group in self.groups:
            own = (group.reads(self.spec).index(seat) for seat in group.places if seat in seats)
            self.parts[name].check_takes([*own])

    def initial_carry(self, envs: int) -> dict[str, Any]:
        return {name: part.initial_carry(envs) for name, part in self.parts.items()}

    def perform(
        self, carry: Any, timestep: TimeStep, noise: Noise | None, greedy: bool
    ) -> tuple[Any, Action]:
        later, actions = {}, {}
        for name, group in self.groups:
            seen = shown(group.reads(self.spec), timestep, noise)
            later[name], actions[name] = self.parts[name].perform(carry[name], *seen, greedy)
        return later, joined(dict(self.groups), self.spec, actions)


def shown(seats: Places, timestep: TimeStep, noise: Noise | None) -> tuple[TimeStep, Any]:
    return timestep.of_seats(seats), of_seats(noise, seats, 1)


def joined(
    groups: Mapping[str, GroupConfig], spec: EnvSpec, actions: Mapping[str, Action]
) -> Action:
    """The actions of every seat, from those of the seats that each group reads."""
    obeyed = [
        of_seats(actions[name], tuple(map(group.reads(spec).index, group.places)), 1)
        for name, group in groups.items()
    ]
    order = np.argsort([seat for group in groups.values() for seat in group.places])
    return of_seats(jnp.concatenate(obeyed, axis=1), tuple(order.tolist()), 1)


class Match(_Composite):
    """`own` in the seats that `seats` gives each copy in turn, and `other` in the rest.

    Each is run for the whole table, on what really happened, and is obeyed in its own seats only.
    So any two policies can meet, unless one's agents pass information to each other. Each seat has
    its own memory and its own random numbers.
    """

    own: AbstractPolicy
    other: AbstractPolicy
    seats: tuple[Places, ...] = eqx.field(static=True)
    stochastic: bool = eqx.field(static=True, default=True)

    def __check_init__(self) -> None:
        for seats in self.seats:
            self.own.check_takes(seats)
            self.other.check_takes({*range(self.spec.agents)} - {*seats})

    @property
    def spec(self) -> EnvSpec:
        return self.own.spec

    @property
    def rotation(self) -> tuple[Places, ...]:
        return self.seats

    def initial_carry(self, envs: int) -> tuple[Any, Any]:
        return self.own.initial_carry(envs), self.other.initial_carry(envs)

    def perform(
        self, carry: Any, timestep: TimeStep, noise: Noise | None, greedy: bool
    ) -> tuple[Any, Action]:
        own_carry, own = self.own.perform(carry[0], timestep, noise, greedy)
        other_carry, other = self.other.perform(carry[1], timestep, noise, greedy)
        return (own_carry, other_carry), select(sits(self.seats, *own.shape[:2]), own, other)  # type: ignore[arg-type]


def check_opponent(policy: AbstractPolicy, groups: Groups) -> None:
    """Refuse a policy that cannot take the seats which each learning group leaves to it."""
    for group in groups.values():
        if group.learns:
            for seats in group.rotation:
                policy.check_takes({*range(policy.spec.agents)} - {*seats})


def runs_users_code(policy: AbstractPolicy) -> bool:
    """Say whether a policy holds a class, a module or a function that is not covey's."""

    def wraps_users_code(node: Any) -> bool:
        return isinstance(node, Custom | ScriptedPolicy)

    nodes = jax.tree.leaves(policy, is_leaf=wraps_users_code)
    return has_users_classes(policy) or any(map(wraps_users_code, nodes))
