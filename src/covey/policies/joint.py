"""The joint policy: several policies that play one game, each in some of the seats.

Groups that learn apart, a policy against an opponent, a pair in cross-play and a learner with
its pool of partners are all joint policies.

Teammates in different parts exchange messages (`algo.network.communication`) in two passes. Each
part first speaks for the seats that it plays, and then acts with the others' messages in its inbox.
"""

from collections.abc import Collection, Mapping, Sequence
from itertools import permutations
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from covey.core.errors import InputError, blamed_on_setting
from covey.core.groups import Groups, Seats
from covey.core.rollout import Inbox, TimeStep, of_seats
from covey.core.spec import EnvSpec
from covey.networks.custom import Custom
from covey.networks.network import Outputs
from covey.policies.messages import has_users_classes
from covey.policies.policy import AbstractPolicy, Action, Channel, Messages, Noise
from covey.policies.scripted import RandomPolicy, ScriptedPolicy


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

    def indices(self, seats: Collection[int]) -> list[int]:
        """Return the positions of these seats on the part's agent axis."""
        return [self.observed.index(seat) for seat in seats]


class JointPolicy(AbstractPolicy):
    """Each of the `parts` plays the seats that its role gives it.

    Every part sees what really happened in its observed seats, and each seat has its own memory
    and random numbers. `check_takes` and `check_channels` say which policies cannot meet.

    Attributes:
        rivals: Whether the parts play against each other, whatever sides their seats are on.
    """

    parts: dict[str, AbstractPolicy]
    roles: tuple[Role, ...] = eqx.field(static=True)
    spec: EnvSpec = eqx.field(static=True)
    rivals: bool = eqx.field(static=True, default=False)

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
    def channel(self) -> Channel | None:
        return next((part.channel for part in self.parts.values() if part.channel), None)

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

    def check_channels(self) -> None:
        """Raise an error if a part's agents listen, and cannot hear another part's teammates."""
        for role, other in self._teamed_roles():
            part = self.parts[role.name]
            partner = self.parts[other.name]
            if not part.listens or isinstance(partner, RandomPolicy | ScriptedPolicy):
                continue
            if part.channel is None:
                raise InputError(
                    "algo.network.factory: a network that sees all its agents at once cannot share "
                    "a team with another policy. Nor can a policy class of your own that listens."
                )
            if part.channel != partner.channel:
                raise InputError(
                    "algo.network.communication: teammates must send messages of one kind and one "
                    f"algo.network.message_width, but one policy has {_describe(part.channel)} and "
                    f"another has {_describe(partner.channel)}."
                )

    def speakers(self, name: str) -> list[Role]:
        """Return the roles of the other parts whose messages this part hears."""
        return [
            other
            for role, other in self._teamed_roles()
            if role.name == name and self.parts[name].channel and self.parts[other.name].channel
        ]

    def _teamed_roles(self) -> list[tuple[Role, Role]]:
        """Return each ordered pair of roles that play seats on the same side."""
        if self.rivals:
            return []
        teammates = self.spec.teammates
        return [
            (role, other)
            for role, other in permutations(self.roles, 2)
            if teammates[np.ix_(role.assignments[0], other.assignments[0])].any()
        ]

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
        timesteps = self.part_timesteps(carry, timestep)
        for role in self.roles:
            name = role.name
            next_carry[name], actions[name] = self.parts[name].perform(
                carry[name], timesteps[name], of_seats(noise, role.observed, 1), greedy
            )
        return next_carry, joint_action(self.roles, actions)

    def part_timesteps(self, carry: Any, timestep: TimeStep) -> dict[str, TimeStep]:
        """Return each part's view of a step: its observed seats, and the messages that reach it."""
        timesteps = {}
        for role in self.roles:
            seen = timestep
            if self.parts[role.name].channel:
                # What the part would have said in another part's seat must not be heard.
                seen = timestep.with_senders(self._played(role, timestep))
                seen = seen._replace(inbox=self._inbox(role, carry, timestep))
            timesteps[role.name] = seen.of_seats(role.observed)
        return timesteps

    def _inbox(self, role: Role, carry: Any, timestep: TimeStep) -> Inbox | None:
        """Return the messages of a part's teammates, after any from outside this joint policy."""
        inboxes = [] if timestep.inbox is None else [timestep.inbox]
        for other in self.speakers(role.name):
            messages, sends = self._speak(other, carry, timestep)
            hears = timestep.with_senders(self._played(other, timestep)).hearing()
            hears = of_seats(hears & self.spec.teammates, other.observed, 2)
            inboxes.append(Inbox(messages, hears & sends[:, None]))
        if not inboxes:
            return None
        return Inbox(
            messages=jnp.concatenate([inbox.messages for inbox in inboxes], axis=1),
            hears=jnp.concatenate([inbox.hears for inbox in inboxes], axis=2),
        )

    def _played(self, role: Role, timestep: TimeStep) -> Bool[np.ndarray, "env agent"]:
        return seat_mask(role.assignments, *timestep.alive.shape)

    def _speak(self, role: Role, carry: Any, timestep: TimeStep) -> tuple[Messages, Array]:
        return self.parts[role.name].speak(carry[role.name], timestep.of_seats(role.observed))

    def speak(self, carry: Any, timestep: TimeStep) -> tuple[Messages, Bool[Array, "env agent"]]:
        messages = {}
        sends = {}
        for role in self.roles:
            if self.parts[role.name].channel:
                messages[role.name], sends[role.name] = self._speak(role, carry, timestep)
        return self._by_seat(messages, missing=0), self._by_seat(sends, missing=False)

    def outputs(self, carry: Any, timestep: TimeStep) -> Outputs:
        """Return each seat's outputs, from the part that plays it. What a part lacks is NaN."""
        timesteps = self.part_timesteps(carry, timestep)
        by_output: dict[str, dict[str, Array]] = {}
        for name, part in self.parts.items():
            for output, values in part.outputs(carry[name], timesteps[name]).items():
                by_output.setdefault(output, {})[name] = values
        return {output: self._by_seat(parts, jnp.nan) for output, parts in by_output.items()}

    def _by_seat(self, by_part: Mapping[str, Array], missing: float) -> Array:
        """Merge some parts' arrays [env, agent, ...], and fill what they lack with `missing`."""
        largest = max(by_part.values(), key=lambda array: array.shape[2:])
        padded = {}
        for role in self.roles:
            shape = (len(largest), len(role.observed), *largest.shape[2:])
            array = by_part.get(role.name, jnp.full(shape, missing, largest.dtype))
            widths = [(0, size - own) for size, own in zip(shape, array.shape, strict=True)]
            padded[role.name] = jnp.pad(array, widths, constant_values=missing)
        return joint_action(self.roles, padded)


def _describe(channel: Channel | None) -> str:
    return "none" if channel is None else f"{channel.communication} of {channel.message_width}"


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
    policy = JointPolicy(parts, roles, spec)
    with blamed_on_setting("groups"):
        policy.check_channels()
    return policy


def join_pair(
    scored: AbstractPolicy, other: AbstractPolicy, assignments: tuple[Seats, ...]
) -> JointPolicy:
    """Return the policy in which `scored` plays the assigned seats, and `other` plays the rest.

    Both are run for every seat. The scored policy has the first role.
    """
    everyone = tuple(range(scored.spec.agents))
    rest = tuple(tuple(seat for seat in everyone if seat not in seats) for seats in assignments)
    roles = (Role("scored", everyone, assignments), Role("other", everyone, rest))
    parts = {"scored": scored, "other": other}
    pair = JointPolicy(parts, roles, scored.spec, rivals=scored.spec.opposed)
    pair.check_channels()
    return pair


def runs_users_code(policy: AbstractPolicy) -> bool:
    """Return whether a policy holds a class, a module or a function that is not covey's."""

    def wraps_users_code(node: Any) -> bool:
        return isinstance(node, Custom | ScriptedPolicy)

    nodes = jax.tree.leaves(policy, is_leaf=wraps_users_code)
    return has_users_classes(policy) or any(map(wraps_users_code, nodes))
