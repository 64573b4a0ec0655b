"""The evaluator, which plays whole episodes for training, `covey eval`, cross-play and video."""

import math
from collections.abc import Callable, Iterable
from contextlib import closing
from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import ArrayLike, Float, Int

from covey.core.errors import InputError
from covey.core.groups import Groups, Seats
from covey.devices.mesh import DeviceMesh
from covey.envs.task import Task
from covey.evaluation.config import MAX_EPISODES, EvalConfig
from covey.evaluation.exploitability import EXPLOITABILITY, GameTree, is_solvable
from covey.evaluation.matchups import ALL_SEATS, Matchup
from covey.evaluation.players import Players, check_players
from covey.policies.joint import JointPolicy, runs_users_code, seat_mask
from covey.policies.policy import AbstractPolicy, Policy
from covey.rollouts.collectors import make_collector
from covey.rollouts.episodes import OUTCOMES, group_returns, outcomes
from covey.rollouts.keys import FINAL_EVALUATION, RENDERING, EpisodeKey
from covey.rollouts.protocol import EpisodeStats, OnFrame
from covey.rollouts.python_collector import PythonCollector

FINAL_BATCHES = 10
"""The final score takes this many times `eval.episodes`."""

WantedEpisodes = Int[np.ndarray, "#seed"]
"""A number of episodes for each seed, or one number for all seeds."""


class Evaluator:
    """Plays each match-up with each seed's policy, `config.episodes` episodes at a time.

    A score's name begins with its match-up's prefix, as in "prey/random/win_rate". A group also
    has GROUP/return. In self-play, that is its return against the first opponent, because a
    policy's result against itself says nothing.

    Args:
        players: The match-ups to compile programs for. Only the policies' shapes are read.
        groups: The groups whose returns are reported.
        on_frame: A function to call with a picture of every step.
    """

    def __init__(
        self,
        task: Task,
        mesh: DeviceMesh,
        players: Players,
        config: EvalConfig,
        groups: Groups | None = None,
        on_frame: OnFrame | None = None,
    ) -> None:
        check_players(players)
        self._mesh = mesh
        self._greedy = config.greedy
        self._groups = groups or {}
        self._batches = {
            matchup: _EpisodeBatch(task, mesh, policy, config, matchup.by_seat, on_frame)
            for matchup, policy in players.items()
        }
        self.programs = [
            program for batch in self._batches.values() for program in batch.collector.programs
        ]
        self._game_tree = None
        if is_solvable(task, self._groups) and isinstance(players[ALL_SEATS], Policy):
            self._game_tree = GameTree(task)

    @property
    def episodes_for_all_seats(self) -> int:
        """The fewest episodes that give every seat assignment of every match-up equally often."""
        return math.lcm(*(len(batch.assignments) or 1 for batch in self._batches.values()))

    def play(
        self, players: Players, key: EpisodeKey, max_episodes: ArrayLike = math.inf
    ) -> EpisodeStats:
        """Play one batch of each match-up. `max_episodes` may hold a limit for each seed."""
        return self._play_all(players, lambda batch, policy: batch.play(policy, key, max_episodes))

    def score(self, players: Players, seed: int, episodes: ArrayLike | None = None) -> EpisodeStats:
        """Play the final evaluation, on episodes that had no part in choosing the best policy."""
        # A run's own count must pass, and rounding a batch up to whole pools can double it.
        limit = 2 * FINAL_BATCHES * MAX_EPISODES
        if episodes is not None and np.max(episodes) > limit:
            raise InputError(f"episodes: should be at most {limit}, not {np.max(episodes)}.")
        return self._play_all(players, lambda batch, policy: batch.score(policy, seed, episodes))

    def close(self) -> None:
        """Stop any worker processes."""
        for batch in self._batches.values():
            batch.collector.close()

    def _play_all(
        self, players: Players, play: Callable[["_EpisodeBatch", AbstractPolicy], EpisodeStats]
    ) -> EpisodeStats:
        stats: EpisodeStats = {}
        for matchup, policy in players.items():
            played = play(self._batches[matchup], policy)
            if matchup == ALL_SEATS:
                played |= group_returns(self._groups, played["agent_returns"])
            if matchup.opponent is not None:
                played = {name: played[name] for name in OUTCOMES}
            stats |= {matchup.prefix + name: values for name, values in played.items()}
        # `group_returns` leaves out a group in self-play, which takes its first opponent's score.
        for matchup in players:
            if matchup.opponent is not None:
                stats.setdefault(f"{matchup.group}/return", stats[f"{matchup.prefix}return"])
        if self._game_tree:
            policy = self._mesh.fetch(players[ALL_SEATS])
            stats[EXPLOITABILITY] = self._game_tree.by_seed(policy, self._greedy)[:, None]
        return stats


class _EpisodeBatch:
    """The parallel environments in which one match-up is played, each for one episode."""

    def __init__(
        self,
        task: Task,
        mesh: DeviceMesh,
        policy: AbstractPolicy,
        config: EvalConfig,
        by_seat: bool,
        on_frame: OnFrame | None,
    ) -> None:
        self.size = config.episodes
        if policy.batch_multiple > 1:
            multiple = policy.batch_multiple * mesh.shards
            self.size = math.ceil(config.episodes / multiple) * multiple
        self.assignments: tuple[Seats, ...] = ()
        if by_seat and task.spec.opposed and isinstance(policy, JointPolicy):
            self.assignments = policy.roles[0].assignments

        cache_key = None  # With no key, the program is not cached for later processes.
        if mesh.key and not on_frame and not runs_users_code(policy):
            cache_key = f"{mesh.key} {self.size} {config.greedy}"
        self.collector = make_collector(task.for_evaluation())
        self.collector.prepare_episodes(
            replace(mesh, key=cache_key), policy, self.size, config.greedy, on_frame
        )

    def play(
        self, policy: AbstractPolicy, key: EpisodeKey, max_episodes: ArrayLike
    ) -> EpisodeStats:
        counts = np.minimum(max_episodes, self.size).astype(int)
        return _mask_unplayed(self._play(policy, key, counts), counts)

    def score(self, policy: AbstractPolicy, seed: int, episodes: ArrayLike | None) -> EpisodeStats:
        counts = np.asarray(FINAL_BATCHES * self.size if episodes is None else episodes)
        batches = []
        for number, played in enumerate(range(0, counts.max(), self.size)):
            remaining = np.clip(counts - played, 0, self.size)
            batches.append(
                self._play(policy, EpisodeKey(seed, FINAL_EVALUATION, number), remaining)
            )
        stats = jax.tree.map(lambda *parts: np.concatenate(parts, axis=1), *batches)
        return _mask_unplayed(stats, counts)

    def _play(
        self, policy: AbstractPolicy, key: EpisodeKey, counts: WantedEpisodes
    ) -> EpisodeStats:
        if isinstance(self.collector, PythonCollector):
            stats = self.collector.episodes(policy, key, counts)
        else:  # A compiled batch costs the same, however many of its episodes are wanted.
            stats = self.collector.episodes(policy, key, int(counts.max()))
        if self.assignments:
            returns = stats["agent_returns"]
            _, episodes, agents = returns.shape
            stats |= outcomes(returns, seat_mask(self.assignments, episodes, agents))
        return stats


def _mask_unplayed(stats: EpisodeStats, counts: WantedEpisodes) -> EpisodeStats:
    """If seeds played unequally many episodes, return masked arrays that hold only those."""
    if counts.min() == counts.max():
        return stats
    unplayed = np.arange(counts.max()) >= counts[:, None]
    masked: EpisodeStats = {}
    for name, values in stats.items():
        masked[name] = np.ma.masked_array(values)
        masked[name][unplayed] = np.ma.masked
    return masked


def added_scores(task: Task, groups: Groups, matchups: Iterable[Matchup]) -> list[str]:
    """Return the names of the scores that an evaluator adds to those of a single episode."""
    names = [f"{name}/return" for name in groups]
    if is_solvable(task, groups):
        names.append(EXPLOITABILITY)
    for matchup in matchups:
        if matchup.opponent is not None:
            names += [matchup.prefix + name for name in OUTCOMES]
    return names


def render_episode(
    task: Task, policy: AbstractPolicy, episode: int, steps: int, greedy: bool
) -> list[tuple[Any, Float[np.ndarray, " 1+agent"]]]:
    """Return the picture and the rewards of an episode's reset and of each step, up to `steps`."""
    spec = replace(task.spec, horizon=min(task.spec.horizon, steps))
    task = replace(task, spec=spec, horizon_known=True)
    mesh = DeviceMesh(1, 1, local_only=True)
    players = {ALL_SEATS: mesh.stack([policy])}
    config = EvalConfig(episodes=1, greedy=greedy)
    frames = []

    def keep(picture: Any, rewards: Float[np.ndarray, " 1+agent"]) -> None:
        frames.append((picture, rewards))

    with closing(Evaluator(task, mesh, players, config, on_frame=keep)) as evaluator:
        evaluator.play(players, EpisodeKey(0, RENDERING, episode))
    return frames
