"""Counting the events in rollouts that `rules.py` uses to check an environment.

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

BRIGHT_PIXEL = 32
"""A real image has some pixels that are at least this bright."""
ENVS_EXAMINED = 4
"""The observations of only this many environments are examined, to keep training quick."""

Events = dict[str, Bool[Array, "..."]]


class Survey:
    """A task, the settings with which it is read, and a count of each event seen in it so far.

    Attributes:
        player: Who is playing, as the subject of a message: "Training" or "Random play".
        environments: The number of parallel environments that the counts come from.
        seen: The count of each event, by name. "steps" counts all the steps.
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
    def team_reward_to_check(self) -> str | None:
        """The task's team reward, or None if it is known to be right or there is one agent."""
        if self.task.known_good or self.task.spec.agents == 1:
            return None
        return self.task.spec.team_reward

    @property
    def user_chose_team_reward(self) -> bool:
        """True if the user set `team_reward`, for the environment or for any group."""
        if self.config.team_reward != "declared":
            return True
        return any(group.team_reward != "declared" for group in self.groups.values())

    @property
    def sharing_groups(self) -> Groups:
        """The groups of several agents that are set to share one reward."""
        return {
            name: group
            for name, group in self.groups.items()
            if group.team_reward == "shared" and len(group.seat_indices) > 1
        }

    def count(self, timestep: TimeStep, outcome: Outcome) -> dict[str, Float[Array, ""]]:
        """Count the events in steps with batch axes [time, env]. This is a pure function."""
        events = self._reward_events(timestep, outcome)
        if not self.task.horizon_known:
            events["episode ended"] = outcome.ended
        if not self.task.known_good:
            events |= self._observation_events(timestep)
        counts = {name: event.sum(dtype=jnp.float32) for name, event in events.items()}
        return counts | {"steps": jnp.float32(timestep.first.size)}

    def add(self, counts: Mapping[str, Float[Array, ""]], environments: int) -> None:
        """Add the result of `count` to the running totals."""
        self.environments = environments
        self.seen.update({name: int(count) for name, count in counts.items()})

    def _reward_events(self, timestep: TimeStep, outcome: Outcome) -> Events:
        reward = outcome.reward
        events = {"any reward": (reward != 0).any()}
        if self.team_reward_to_check == "shared":
            events["unequal rewards"] = rewards_differ(reward, timestep.alive, outcome.team_reward)
        if self.team_reward_to_check == "sum":
            gains = reward > 0
            losses = reward < 0
            events["unequal rewards"] = rewards_differ(reward, jnp.bool_(True), reward[..., 0])
            events["gain and loss"] = gains.any(-1) & losses.any(-1)
            events["all gain or all lose"] = gains.all(-1) | losses.all(-1)
        for name, group in self.sharing_groups.items():
            group_rewards, alive = of_seats((reward, timestep.alive), group.seat_indices, 2)
            first_living_reward = pick(group_rewards, alive.argmax(-1))
            unequal = rewards_differ(group_rewards, alive, first_living_reward)
            events[f"unequal rewards in {name}"] = unequal
        return events

    def _observation_events(self, timestep: TimeStep) -> Events:
        same_episode = ~timestep.first[1:, :ENVS_EXAMINED]
        events = {"episode continued": same_episode.any()}
        varied = []
        changed_in_episode = []
        layouts = jax.tree.leaves(self.task.spec.observation)
        for index, part in enumerate(jax.tree.leaves(timestep.observation)):
            part = part[:, :ENVS_EXAMINED]
            changed = (part[1:] != part[:-1]).any(tuple(range(2, part.ndim)))
            differs_between_envs = (part[0] != part[0, 0]).any()
            varied.append(changed.any() | differs_between_envs)
            changed_in_episode.append((changed & same_episode).any())
            if isinstance(layouts[index], Image):
                events[f"image {index} not black"] = part.max() > 0
                events[f"image {index} bright"] = part.max() >= BRIGHT_PIXEL
        events["observation varied"] = jnp.stack(varied).any()
        events["observation changed in episode"] = jnp.stack(changed_in_episode).any()
        return events


def rewards_differ(
    reward: Float[Array, "*batch agent"],
    alive: Bool[Array, "*#batch #agent"],
    team_reward: Float[Array, "*batch"],
) -> Bool[Array, "*batch"]:
    """Return, for each step, whether some living agent's reward differs from the team's."""
    return (alive & ~jnp.isclose(reward, team_reward[..., None], equal_nan=True)).any(-1)
