"""Which of a Python environment's agents belong together, and whether they are opposed.

Neither library's interface says. Well-known games are looked up. For others, names and spaces give
the sides, and random play has to show decisively whether those are opposed.
"""

import itertools
import time
from dataclasses import replace
from typing import Literal

import numpy as np
from jaxtyping import Float

from covey.core.groups import Places, groups_by_name
from covey.core.spec import EnvSpec
from covey.envs.python.adapter import Adapter
from covey.envs.python.known import known_game
from covey.envs.python.random_play import random_episode

Verdict = Literal["team", "opposed"]
EpisodeRewards = list[Float[np.ndarray, "time agent"]]

CHECKPOINTS = (250, 1000, 2000, 5000)
"""The evidence is weighed after these numbers of steps."""
TEAM_STEPS = 1000
"""No team is accepted sooner, because a game's rare outcomes may be the ones that divide it."""
LONGEST_EPISODE = 1000
ENOUGH = 5
"""How often something has to be seen to count as evidence."""


def with_sides(spec: EnvSpec, adapter: Adapter) -> tuple[EnvSpec, bool]:
    """Return the spec with its groups and team reward, and whether the team reward is known."""
    env = adapter.env
    agents = list(adapter.seats)
    spaces = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
    game = known_game(env) if adapter.reading.format >= 3 else None
    groups = spec.groups or (game.groups(agents) if game else None)
    spec = replace(spec, groups=groups or groups_by_name(agents, spaces))

    declared = spec.team_reward != "sum" or "team_reward" in getattr(env, "declared", {})
    if declared or spec.agents == 1 or not adapter.reading.finds_sides:
        return spec, True
    verdict: Verdict | None
    if game is None:
        verdict = _verdict_of_play(adapter, spec.groups)
    else:
        verdict = "opposed" if game.opposed else "team"
    if verdict == "opposed":
        spec = replace(spec, team_reward=None)
    return spec, verdict is not None


def _verdict_of_play(adapter: Adapter, groups: dict[str, Places] | None) -> Verdict | None:
    episodes: EpisodeRewards = []
    steps = 0
    # The clock never decides a verdict. It only keeps a slow game from being taken for a hung one.
    deadline = time.monotonic() + adapter.reading.seconds_for_sides
    for checkpoint in CHECKPOINTS:
        while steps < checkpoint:
            rewards = []
            for record in random_episode(adapter, len(episodes), LONGEST_EPISODE):
                if time.monotonic() > deadline:
                    return None
                rewards.append(record["reward"].tolist())
            episodes.append(np.array(rewards))
            steps += len(rewards)
        found = weigh(episodes, groups)
        if found == "opposed" or (found == "team" and steps >= TEAM_STEPS):
            return found
    return None


def weigh(episodes: EpisodeRewards, groups: dict[str, Places] | None) -> Verdict | None:
    """Return what these episodes' rewards show, or None if they leave a doubt."""
    rewards = np.concatenate(episodes)
    returns = np.array([episode.sum(0) for episode in episodes])
    if _paid_alike(returns):
        return "team"
    seats = groups.values() if groups else [(seat,) for seat in range(returns.shape[1])]
    sides = [returns[:, list(side)] for side in seats]
    for total in (np.mean, np.sum):  # A side's members may each get its reward, or split it.
        if _zero_sum(np.stack([total(side, axis=1) for side in sides], axis=1)):
            return "opposed"
    if _rise_together(rewards, returns) or _best_together(rewards, returns):
        return "team"
    return None


def _paid_alike(returns: Float[np.ndarray, "episode agent"]) -> bool:
    """Return whether all agents always earn the same, and that depends on how an episode goes.

    A constant, such as the cost of time in a race that nobody finishes, shows nothing.
    """
    return np.allclose(returns, returns[:, :1]) and not np.allclose(returns, returns[:1])


def _zero_sum(returns: Float[np.ndarray, "episode side"]) -> bool:
    """Return whether some sides lose what others gain, exactly or very nearly."""
    for first, second in itertools.combinations(returns.T, 2):
        if np.allclose(first, second):  # They may be teammates whose names do not show it.
            return False
    decided = ((returns.max(1) > 0) & (returns.min(1) < 0)).sum()
    imbalance = np.square(returns.sum(1)).sum() / np.square(returns).sum()
    return (decided >= ENOUGH and imbalance < 1e-6) or (decided >= 2 * ENOUGH and imbalance < 0.15)


def _rise_together(
    rewards: Float[np.ndarray, "step agent"], returns: Float[np.ndarray, "episode agent"]
) -> bool:
    """Return whether the rewards are mostly a common one, with a small part of each agent's own."""
    if len(returns) < 2 * ENOUGH:
        return False
    return min(_least_correlation(rewards), _least_correlation(returns)) > 0.8


def _best_together(
    rewards: Float[np.ndarray, "step agent"], returns: Float[np.ndarray, "episode agent"]
) -> bool:
    """Return whether any two agents can earn their best rewards at once, at no cost to each other.

    A reward that is paid on most steps, such as one for staying alive, shows nothing.
    """
    best = (rewards == rewards.max(0)) & (rewards > 0)
    together = best.T.astype(int) @ best
    if len(returns) < 10 * ENOUGH or together.min() < ENOUGH or best.mean(0).max() > 0.6:
        return False
    # The correlation of n unrelated samples has a standard error of 1 / sqrt(n).
    return all(_least_correlation(x) > -3.5 / np.sqrt(len(x)) for x in (rewards, returns))


def _least_correlation(samples: Float[np.ndarray, "sample agent"]) -> float:
    """Return the lowest correlation between two agents, or -1 if one's samples never vary."""
    if np.isclose(samples, samples[:1]).all(0).any():
        return -1.0
    return np.corrcoef(samples.T).min()
