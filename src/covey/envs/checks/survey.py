"""Counting the events in rollouts from which an environment is checked.

Training counts them in its compiled update, and `covey check` counts them in random play.
"""

from collections import Counter
from collections.abc import Mapping

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from covey.core.groups import Groups
from covey.core.rollout import Outcome, TimeStep, of_seats
from covey.core.spec import Image
from covey.envs.config import EnvConfig
from covey.envs.task import Task
from covey.maths.choice import pick

DIM = 32
"""Real pictures have pixels at least this bright."""
WATCHED = 4
"""The observations of only this many environments are examined, to keep training quick."""

Events = dict[str, Bool[Array, "..."]]


class Survey:
    """How covey reads a task, and how often each event has been seen in it so far.

    Attributes:
        player: Who plays, as the subject of a message.
        environments: How many environments the counts are spread over.
    """

    def __init__(
        self, task: Task, config: EnvConfig, groups: Groups, player: str = "Training"
    ) -> None:
        self.task = task
        self.config = config
        self.groups = groups
        self.player = player
        self.environments = 1
        self.seen = Counter[str]()

    @property
    def rule(self) -> str | None:
        """The team's reward, if it needs checking: a vetted task's is known to be right."""
        if self.task.vetted or self.task.spec.agents == 1:
            return None
        return self.task.spec.team_reward

    @property
    def rule_chosen(self) -> bool:
        """Say whether the user has set how the agents' rewards make a team's."""
        rules = [self.config.team_reward, *(group.team_reward for group in self.groups.values())]
        return any(rule != "declared" for rule in rules)

    @property
    def sharing_groups(self) -> Groups:
        return {
            name: group
            for name, group in self.groups.items()
            if group.team_reward == "shared" and len(group.places) > 1
        }

    def count(self, timestep: TimeStep, outcome: Outcome) -> dict[str, Float[Array, ""]]:
        """Count the events in steps with batch axes [time, env]. This is a pure function."""
        events = self._reward_events(timestep, outcome)
        if not self.task.horizon_known:
            events["ended"] = outcome.ended
        if not self.task.vetted:
            events |= self._observation_events(timestep)
        counts = {name: event.sum(dtype=jnp.float32) for name, event in events.items()}
        return counts | {"steps": jnp.float32(timestep.first.size)}

    def add(self, counts: Mapping[str, Float[Array, ""]], environments: int) -> None:
        self.environments = environments
        self.seen.update({name: int(count) for name, count in counts.items()})

    def _reward_events(self, timestep: TimeStep, outcome: Outcome) -> Events:
        reward = outcome.reward
        events = {"paid": (reward != 0).any()}
        if self.rule == "shared":
            events["unequal"] = rewards_differ(reward, timestep.alive, outcome.team_reward)
        if self.rule == "sum":
            gains = reward > 0
            losses = reward < 0
            events["unequal"] = rewards_differ(reward, jnp.bool_(True), reward[..., 0])
            events["contrary"] = gains.any(-1) & losses.any(-1)
            events["together"] = gains.all(-1) | losses.all(-1)
        for name, group in self.sharing_groups.items():
            own, alive = of_seats((reward, timestep.alive), group.places, 2)
            events[f"unequal in {name}"] = rewards_differ(own, alive, pick(own, alive.argmax(-1)))
        return events

    def _observation_events(self, timestep: TimeStep) -> Events:
        continues = ~timestep.first[1:, :WATCHED]
        events = {"continued": continues.any()}
        varied, moved = [], []
        layouts = jax.tree.leaves(self.task.spec.observation)
        for index, whole in enumerate(jax.tree.leaves(timestep.observation)):
            part = whole[:, :WATCHED]
            changed = (part[1:] != part[:-1]).any(tuple(range(2, part.ndim)))
            varied.append(changed.any() | (part[0] != part[0, 0]).any())
            moved.append((changed & continues).any())
            if isinstance(layouts[index], Image):
                events[f"lit {index}"] = part.max() > 0
                events[f"bright {index}"] = part.max() >= DIM
        return events | {"varied": jnp.stack(varied).any(), "moved": jnp.stack(moved).any()}


def rewards_differ(
    reward: Float[Array, "*batch agent"],
    alive: Bool[Array, "*#batch #agent"],
    team_reward: Float[Array, "*batch"],
) -> Bool[Array, "*batch"]:
    """Say at which steps a living agent's reward is not the team's."""
    return (alive & ~jnp.isclose(reward, team_reward[..., None], equal_nan=True)).any(-1)
