"""The joint policy: several policies that play one game, each in some of the seats.

Groups that learn apart, a policy against an opponent, a pair in cross-play and a learner with
its pool of partners are all joint policies.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool

from covey.core.errors import blamed_on_setting
from covey.core.groups import Groups, Seats
from covey.core.rollout import TimeStep, of_seats
from covey.core.spec import EnvSpec
from covey.networks.custom import Custom
from covey.policies.messages import has_users_classes
from covey.policies.policy import AbstractPolicy, Action, Noise
from covey.policies.scripted import ScriptedPolicy


class Role(NamedTuple):
    """Where one part of a joint policy plays.

    Attributes:
        name: The part's key in `JointPolicy.parts`.
        observed: The seats for which the part is run. It may be run for more seats than it plays,
            because a network is built for a fixed number of agents.
        assignments: The seats in which its actions are taken. Parallel environment n uses
            assignment n modulo their number, so that a policy can be scored in each seat in turn.
    """

    name: str
    observed: Seats
    assignments: tuple[Seats, ...]

    def inputs(self, timestep: TimeStep, noise: Noise | None) -> tuple[TimeStep, Any]:
        """Return the time step and the noise of the observed seats."""
        return timestep.of_seats(self.observed), of_seats(noise, self.observed, 1)

    def indices(self, seats: Collection[int]) -> list[int]:
        """Return the positions of these seats on the part's agent axis."""
        return [self.observed.index(seat) for seat in seats]


class JointPolicy(AbstractPolicy):
    """Each of the `parts` plays the seats that its role gives it.

    Every part sees what really happened in its observed seats, and each seat has its own memory
    and random numbers. So any two policies can meet, unless one's agents pass messages.
    """

    parts: dict[str, AbstractPolicy]
    roles: tuple[Role, ...] = eqx.field(static=True)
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

    @property
    def batch_multiple(self) -> int:
        assignments = len(self.roles[0].assignments)
        return assignments * max(part.batch_multiple for part in self.parts.values())

    def check_takes(self, seats: Collection[int]) -> None:
        for role in self.roles:
            for assignment in role.assignments:
                played = [seat for seat in assignment if seat in seats]
                self.parts[role.name].check_takes(role.indices(played))

    def check_parts(self) -> None:
        """Raise an error if a part cannot play its seats while other parts play the rest."""
        self.check_takes(range(self.spec.agents))

    def reset_options(self, envs: int, defaults: Mapping[str, tuple[float, ...]]) -> Any:
        options: dict[str, Any] | None = None
        for role in self.roles:
            wanted = self.parts[role.name].reset_options(envs, defaults)
            if wanted is None:
                continue
            if options is None:
                options = {name: np.array(values, np.float32) for name, values in defaults.items()}
            mask = seat_mask(role.assignments, envs, self.spec.agents)
            options = {name: jnp.where(mask, wanted[name], options[name]) for name in options}
        return options

    def initial_carry(self, envs: int) -> dict[str, Any]:
        return {name: part.initial_carry(envs) for name, part in self.parts.items()}

    def decide(self, carry: Any, timestep: TimeStep, noise: Noise | None) -> tuple[Any, Action]:
        return self.perform(carry, timestep, noise, greedy=False)

    def perform(
        self, carry: Any, timestep: TimeStep, noise: Noise | None, greedy: bool
    ) -> tuple[Any, Action]:
        next_carry = {}
        actions = {}
        for role in self.roles:
            part_timestep, part_noise = role.inputs(timestep, noise)
            next_carry[role.name], actions[role.name] = self.parts[role.name].perform(
                carry[role.name], part_timestep, part_noise, greedy
            )
        return next_carry, joint_action(self.roles, actions)


def joint_action(roles: Sequence[Role], actions: Mapping[str, Action]) -> Action:
    """Return each seat's action, taken from the part that plays that seat."""
    side_by_side = jnp.concatenate([actions[role.name] for role in roles], axis=1)
    agents = sum(len(role.assignments[0]) for role in roles)
    # For each assignment, this table gives the column of `side_by_side` that each seat takes.
    columns = np.zeros((len(roles[0].assignments), agents), int)
    offset = 0
    for role in roles:
        for number, seats in enumerate(role.assignments):
            columns[number, list(seats)] = offset + np.array(role.indices(seats), int)
        offset += len(role.observed)
    if len(columns) == 1:  # This is often a plain slice.
        return of_seats(side_by_side, tuple(columns[0].tolist()), 1)
    envs = len(side_by_side)
    return side_by_side[np.arange(envs)[:, None], np.resize(columns, (envs, agents))]


def seat_mask(
    assignments: tuple[Seats, ...], envs: int, agents: int
) -> Bool[np.ndarray, "env agent"]:
    """Return which seats the assignments, taken in turn, give in each parallel environment."""
    return np.resize([np.isin(range(agents), seats) for seats in assignments], (envs, agents))


def group_roles(groups: Groups, spec: EnvSpec) -> tuple[Role, ...]:
    return tuple(
        Role(name, group.policy_seats(spec), (group.seat_indices,))
        for name, group in groups.items()
    )


def join_groups(parts: dict[str, AbstractPolicy], groups: Groups, spec: EnvSpec) -> JointPolicy:
    """Return the policy in which each group plays its own seats."""
    roles = group_roles(groups, spec)
    for role in roles:
        group = groups[role.name]
        if not group.learns:
            source = f"{group.play}, a run of {group.algo.get('name')}"
            with blamed_on_setting(f"groups.{role.name}.play: {source}"):
                parts[role.name].check_takes(role.indices(group.seat_indices))
    return JointPolicy(parts, roles, spec)


def join_pair(
    scored: AbstractPolicy, other: AbstractPolicy, assignments: tuple[Seats, ...]
) -> JointPolicy:
    """Return the policy in which `scored` plays the assigned seats, and `other` plays the rest.

    Both are run for every seat. The scored policy has the first role.
    """
    everyone = tuple(range(scored.spec.agents))
    rest = tuple(tuple(seat for seat in everyone if seat not in seats) for seats in assignments)
    roles = (Role("scored", everyone, assignments), Role("other", everyone, rest))
    return JointPolicy({"scored": scored, "other": other}, roles, scored.spec)


def runs_users_code(policy: AbstractPolicy) -> bool:
    """Return whether a policy holds a class, a module or a function that is not covey's."""

    def wraps_users_code(node: Any) -> bool:
        return isinstance(node, Custom | ScriptedPolicy)

    nodes = jax.tree.leaves(policy, is_leaf=wraps_users_code)
    return has_users_classes(policy) or any(map(wraps_users_code, nodes))
