"""`covey check`: play an environment at random, and report what would spoil learning in it."""

import itertools
import time
import warnings
from collections.abc import Sequence
from contextlib import closing

import jax
import numpy as np

from covey.config.loading import EnvArgument, check_changes, load_experiment, split_env
from covey.core.errors import InputError
from covey.core.settings import JsonDict
from covey.envs.checks.rules import ROLLOUT_CHECKS, SPEC_CHECKS, needs_random_play, report
from covey.envs.checks.survey import Survey
from covey.envs.description import describe_task
from covey.envs.jax_adapter import find_jax_adapter
from covey.envs.unread_masks import unread_masks
from covey.planning.task import make_task
from covey.rollouts.random_rollouts import SAMPLES_BEFORE_TRAINING, Sample, check_compiled, samples

EXTRA_TIME_FACTOR = 4
"""Play may last this many times longer while some environment has not finished an episode."""
SLOW_STEPS_PER_SECOND = 200
"""Below this speed there is a warning, since a million steps would take over an hour."""


def check(env: EnvArgument, overrides: Sequence[str] = (), /, *, seconds: float = 3) -> JsonDict:
    """Play at random, and return what `covey check --json` prints.

    An environment that training would refuse raises the same `InputError` here.

    Args:
        env: An `env.id`, or an environment or its factory.
        overrides: Changes to `env.*`, as `key=value`.
    """
    if not 0 <= seconds < np.inf:
        raise InputError(f"--seconds: should be 0 or more, not {seconds}.")
    settings, env_object = split_env(env)
    experiment = load_experiment("ppo", overrides, **settings)
    check_changes(load_experiment("ppo", **settings), experiment, "a check", "env.*", "eval.*")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        task = make_task(experiment.env, env_object)
        check_compiled(task)
        survey = Survey(task, experiment.env, {}, "Random play")
        played = _play(survey, seconds)
        report(survey, [*SPEC_CHECKS, *ROLLOUT_CHECKS])
    description = describe_task(task)
    messages = [str(warning.message) for warning in caught if warning.category is UserWarning]
    if not description["masks"]:
        messages += unread_masks(played.info_keys)
    if adapter := find_jax_adapter(task.env):
        played.info_keys |= set(adapter.info_keys())
    messages += played.warning_messages()
    messages = list(dict.fromkeys(messages))  # This removes repeats.
    return description | played.summary() | {"metrics": task.metric_names, "warnings": messages}


class RandomPlay:
    """The returns and speed of random play, and whether the same seeds gave the same steps.

    Args:
        first: The first sample of steps.
        repeat: The same sample, played again with the same seeds and actions.
    """

    def __init__(self, first: Sample, repeat: Sample) -> None:
        equal_leaves = jax.tree.map(
            np.array_equal, (first.timestep, first.outcome), (repeat.timestep, repeat.outcome)
        )
        self.is_reproducible = jax.tree.all(equal_leaves)
        self.info_keys = set[str]()
        self.num_envs = first.environments
        self.steps = 0
        self.seconds = 0.0
        # Each episode, whether finished or in progress, is a pair of its return and its length.
        self._finished: list[list[np.ndarray]] = [[] for _ in range(self.num_envs)]
        self._in_progress = np.zeros((self.num_envs, 2))

    def add(self, sample: Sample) -> None:
        self.steps += sample.timestep.first.size
        self.seconds += sample.seconds
        self.info_keys |= sample.info
        outcome = sample.outcome
        rewards = outcome.team_reward if outcome.scores is None else outcome.scores[..., 0]
        for reward, ended in zip(rewards, outcome.ended, strict=True):
            self._in_progress += np.stack([reward, np.ones_like(reward)], axis=1)
            for env in np.flatnonzero(ended):
                self._finished[env].append(self._in_progress[env].copy())
            self._in_progress[ended] = 0

    def warning_messages(self) -> list[str]:
        """Return a warning if play was not reproducible, and another if it was slow."""
        messages = []
        if not self.is_reproducible:
            messages.append(
                "The same seeds and actions gave different steps, so runs will not repeat. Take "
                "all randomness from the seed that reset() is given."
            )
        rate = self.steps / self.seconds
        if rate < SLOW_STEPS_PER_SECOND:
            hours = 1e6 / rate / 3600
            messages.append(
                f"At {rate:.0f} steps a second, a million steps would take {hours:.1f} hours."
            )
        return messages

    @property
    def episodes_per_env(self) -> int:
        """The number of episodes that every one of the parallel environments has finished."""
        return min(map(len, self._finished))

    def summary(self) -> JsonDict:
        # Each environment contributes equally many episodes. Counting all would favour short ones.
        per_env = max(self.episodes_per_env, 1)
        counted = [episode for episodes in self._finished for episode in episodes[:per_env]]
        returns, lengths = np.reshape(counted, (-1, 2)).T
        standard_error = None
        if len(returns) > 1:
            standard_error = (returns.std(ddof=1) / np.sqrt(len(returns))).item()
        return {
            "info": sorted(self.info_keys),
            "return": returns.mean().item() if counted else None,
            "standard_error": standard_error,
            "episode_length": lengths.mean().item() if counted else None,
            "episodes": len(counted),
            "steps_per_second": self.steps / self.seconds,
            "copies": self.num_envs,
        }


def _play(survey: Survey, seconds: float) -> RandomPlay:
    """Play for `seconds`, and at least the steps that training would play before it starts."""
    min_samples = SAMPLES_BEFORE_TRAINING if needs_random_play(survey) else 1
    count = jax.jit(survey.count)
    with closing(samples(survey.task, first_twice=True)) as stream:
        first = next(stream)
        sample = next(stream)
        played = RandomPlay(first, sample)
        start_time = time.perf_counter()
        for samples_played in itertools.count(1):
            played.add(sample)
            survey.add(count(sample.timestep, sample.outcome), sample.environments)
            allowed_seconds = seconds if played.episodes_per_env else EXTRA_TIME_FACTOR * seconds
            elapsed = time.perf_counter() - start_time
            if samples_played >= min_samples and elapsed >= allowed_seconds:
                break
            sample = next(stream)
    return played
