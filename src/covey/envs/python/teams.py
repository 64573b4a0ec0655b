"""Finding out which of a Python environment's agents are teammates, and whether any are opposed.

Neither Gymnasium's interface nor PettingZoo's says. Well-known games are looked up. In any other
game, the agents' names and spaces give the groups, and the rewards of random play have to show
clearly whether the agents cooperate or compete.
"""

import itertools
import time
from dataclasses import replace
from typing import Literal

import numpy as np
from jaxtyping import Float

from covey.core.groups import Seats, groups_by_name
from covey.core.spec import EnvSpec
from covey.envs.python.adapter import Adapter
from covey.envs.python.known_games import known_game
from covey.envs.python.random_play import random_episode

Verdict = Literal["team", "opposed"]
EpisodeRewards = list[Float[np.ndarray, "time agent"]]

STEP_BUDGETS = (250, 1000, 2000, 5000)
"""The numbers of random steps after which the rewards so far are examined."""

MIN_TEAM_STEPS = 1000
"""The steps needed to conclude "team", because it may be a rare outcome that divides the agents."""

LONGEST_EPISODE = 1000
"""The number of steps after which an episode of random play is abandoned."""

MIN_EVIDENCE = 5
"""The number of times that something has to be seen to count as evidence."""


def with_teams(spec: EnvSpec, adapter: Adapter) -> tuple[EnvSpec, bool]:
    """Return the spec with its groups and team reward, and whether the team reward is known."""
    env = adapter.env
    agents = list(adapter.seats)
    spaces = [(env.observation_space(agent), env.action_space(agent)) for agent in agents]
    game = None if adapter.options.format_2_rules else known_game(env)
    groups = spec.groups
    if not groups and game:
        groups = game.groups(agents)
    spec = replace(spec, groups=groups or groups_by_name(agents, spaces))

    is_declared = spec.team_reward != "sum" or "team_reward" in getattr(env, "declared", {})
    if is_declared or spec.agents == 1 or not adapter.options.detects_opponents:
        return spec, True
    verdict: Verdict | None
    if game is None:
        verdict = _verdict_of_random_play(adapter, spec.groups)
    else:
        verdict = "opposed" if game.opposed else "team"
    if verdict == "opposed":
        spec = replace(spec, team_reward=None)
    return spec, verdict is not None


def _verdict_of_random_play(adapter: Adapter, groups: dict[str, Seats] | None) -> Verdict | None:
    """Play at random until the rewards are conclusive. Return None if they never are."""
    episodes: EpisodeRewards = []
    steps = 0
    # The clock never decides a verdict. It only keeps a slow game from being taken for a hung one.
    deadline = time.monotonic() + adapter.options.detection_seconds
    for budget in STEP_BUDGETS:
        while steps < budget:
            rewards = []
            for record in random_episode(adapter, seed=len(episodes), max_steps=LONGEST_EPISODE):
                if time.monotonic() > deadline:
                    return None
                rewards.append(record["reward"].tolist())
            episodes.append(np.array(rewards))
            steps += len(rewards)
        verdict = _verdict_of_rewards(episodes, groups)
        if verdict == "opposed" or (verdict == "team" and steps >= MIN_TEAM_STEPS):
            return verdict
    return None


def _verdict_of_rewards(
    episodes: EpisodeRewards, groups: dict[str, Seats] | None
) -> Verdict | None:
    """Return what these episodes' rewards show, or None if they are not conclusive."""
    rewards = np.concatenate(episodes)
    returns = np.array([episode.sum(0) for episode in episodes])
    if _returns_are_shared(returns):
        return "team"

    if groups:
        member_returns = [returns[:, list(seats)] for seats in groups.values()]
    else:
        member_returns = [returns[:, [seat]] for seat in range(returns.shape[1])]
    for combine in (np.mean, np.sum):  # A group's members may each get its reward, or split it.
        group_returns = np.stack([combine(members, axis=1) for members in member_returns], axis=1)
        if _is_zero_sum(group_returns):
            return "opposed"

    if _strongly_correlated(rewards, returns) or _best_rewards_coincide(rewards, returns):
        return "team"
    return None


def _returns_are_shared(returns: Float[np.ndarray, "episode agent"]) -> bool:
    """Return whether all agents always earn the same, and that depends on how an episode goes.

    A constant, such as the cost of time in a race that nobody finishes, shows nothing.
    """
    same_for_all_agents = np.allclose(returns, returns[:, :1])
    same_in_all_episodes = np.allclose(returns, returns[:1])
    return same_for_all_agents and not same_in_all_episodes


def _is_zero_sum(returns: Float[np.ndarray, "episode group"]) -> bool:
    """Return whether some groups lose what others gain, exactly or very nearly."""
    for first, second in itertools.combinations(returns.T, 2):
        if np.allclose(first, second):  # These two may be teammates whose names do not show it.
            return False
    has_winner_and_loser = (returns.max(1) > 0) & (returns.min(1) < 0)
    decided_episodes = int(np.count_nonzero(has_winner_and_loser))
    imbalance = np.square(returns.sum(1)).sum() / np.square(returns).sum()
    exactly = decided_episodes >= MIN_EVIDENCE and imbalance < 1e-6
    nearly = decided_episodes >= 2 * MIN_EVIDENCE and imbalance < 0.15
    return exactly or nearly


def _strongly_correlated(
    rewards: Float[np.ndarray, "step agent"], returns: Float[np.ndarray, "episode agent"]
) -> bool:
    """Return whether the rewards are mostly a common reward, with a small individual part."""
    if len(returns) < 2 * MIN_EVIDENCE:
        return False
    return min(_lowest_correlation(rewards), _lowest_correlation(returns)) > 0.8


def _best_rewards_coincide(
    rewards: Float[np.ndarray, "step agent"], returns: Float[np.ndarray, "episode agent"]
) -> bool:
    """Return whether any two agents can earn their best rewards at once, at no cost to each other.

    A reward that is paid on most steps, such as one for staying alive, shows nothing.
    """
    is_best = (rewards == rewards.max(0)) & (rewards > 0)
    steps_best_for_both = is_best.T.astype(int) @ is_best  # [agent, agent]
    if len(returns) < 10 * MIN_EVIDENCE or steps_best_for_both.min() < MIN_EVIDENCE:
        return False
    if is_best.mean(0).max() > 0.6:
        return False
    # The correlation of n unrelated samples has a standard error of 1 / sqrt(n).
    return all(
        _lowest_correlation(samples) > -3.5 / np.sqrt(len(samples))
        for samples in (rewards, returns)
    )


def _lowest_correlation(samples: Float[np.ndarray, "sample agent"]) -> float:
    """Return the lowest correlation between two agents, or -1 if an agent's samples never vary."""
    if np.isclose(samples, samples[:1]).all(0).any():
        return -1.0
    return np.corrcoef(samples.T).min()
