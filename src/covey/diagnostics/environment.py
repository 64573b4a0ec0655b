"""`covey check`: what random play shows of an environment, and what would spoil learning in it."""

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
from covey.envs.jax_adapter import adapter_in
from covey.envs.unread_masks import unread_masks
from covey.planning.task import make_task
from covey.rollouts.random_rollouts import SAMPLES_BEFORE_TRAINING, Sample, check_compiled, samples

PATIENCE = 4
"""Play goes on for this many times as long as was asked, if no episode has ended."""
SLOW = 200
"""Steps a second, at which a million take over an hour."""


def check(env: EnvArgument, overrides: Sequence[str] = (), /, *, seconds: float = 3) -> JsonDict:
    """Play at random, and return what `covey check --json` prints.

    It raises an `InputError` for what training refuses.

    Args:
        env: An `env.id`, or an environment or its factory.
        overrides: Changes to `env.*`, as `key=value`.
    """
    if not 0 <= seconds < np.inf:
        raise InputError(f"--seconds: should be 0 or more, not {seconds}.")
    settings, given = split_env(env)
    experiment = load_experiment("ppo", overrides, **settings)
    check_changes(load_experiment("ppo", **settings), experiment, "a check", "env.*", "eval.*")
    with warnings.catch_warnings(record=True) as raised:
        warnings.simplefilter("always", UserWarning)
        task = make_task(experiment.env, given)
        check_compiled(task)
        survey = Survey(task, experiment.env, {}, "Random play")
        played = _play(survey, seconds)
        report(survey, [*SPEC_CHECKS, *ROLLOUT_CHECKS])
    found = describe_task(task)
    messages = [str(x.message) for x in raised if x.category is UserWarning]
    if not found["masks"]:
        messages += unread_masks(played.info)
    if adapter := adapter_in(task.env):
        played.info |= set(adapter.info_keys())
    messages = list(dict.fromkeys(messages + played.remarks()))
    return found | played.summary() | {"metrics": task.metric_names, "warnings": messages}


class RandomPlay:
    """The returns and speed of random play, and whether the same seeds gave the same steps."""

    def __init__(self, first: Sample, again: Sample) -> None:
        self.repeats = jax.tree.all(jax.tree.map(np.array_equal, first[:2], again[:2]))
        self.info = set[str]()
        self.copies = first.environments
        self.episodes: list[list[np.ndarray]] = [[] for _ in range(self.copies)]
        self._totals = np.zeros((self.copies, 2))
        self.steps = 0
        self.seconds = 0.0

    def add(self, sample: Sample) -> None:
        self.steps += sample.timestep.first.size
        self.seconds += sample.seconds
        self.info |= sample.info
        outcome = sample.outcome
        scores = outcome.team_reward if outcome.scores is None else outcome.scores[..., 0]
        for reward, ended in zip(scores, outcome.ended, strict=True):
            self._totals += np.stack([reward, np.ones_like(reward)], axis=1)
            for copy in np.flatnonzero(ended):
                self.episodes[copy].append(self._totals[copy].copy())
            self._totals[ended] = 0

    def remarks(self) -> list[str]:
        """Describe what only playing twice, and against the clock, can show."""
        remarks = []
        if not self.repeats:
            remarks.append(
                "The same seeds and actions gave different steps, so runs will not repeat. Take "
                "all randomness from the seed that reset() is given."
            )
        if (rate := self.steps / self.seconds) < SLOW:
            hours = 1e6 / rate / 3600
            remarks.append(f"At {rate:.0f} steps a second, a million take {hours:.1f} hours.")
        return remarks

    @property
    def rounds(self) -> int:
        """How many episodes every copy has played. To count more would favour short ones."""
        return min(map(len, self.episodes))

    def summary(self) -> JsonDict:
        counted = [x for own in self.episodes for x in own[: self.rounds or 1]]
        returns, lengths = np.reshape(counted, (-1, 2)).T
        error = returns.std(ddof=1) / np.sqrt(len(returns)) if len(returns) > 1 else None
        return {
            "info": sorted(self.info),
            "return": returns.mean().item() if counted else None,
            "standard_error": error and error.item(),
            "episode_length": lengths.mean().item() if counted else None,
            "episodes": len(counted),
            "steps_per_second": self.steps / self.seconds,
            "copies": self.copies,
        }


def _play(survey: Survey, seconds: float) -> RandomPlay:
    """Play for `seconds`, and at least the steps that training would play before it starts."""
    fewest = SAMPLES_BEFORE_TRAINING if needs_random_play(survey) else 1
    count = jax.jit(survey.count)
    with closing(samples(survey.task, first_twice=True)) as stream:
        first = next(stream)
        sample = next(stream)
        played = RandomPlay(first, sample)
        began = time.perf_counter()
        for number in itertools.count(1):
            played.add(sample)
            survey.add(count(sample.timestep, sample.outcome), sample.environments)
            allowed = seconds if played.rounds else PATIENCE * seconds
            if number >= fewest and time.perf_counter() - began >= allowed:
                break
            sample = next(stream)
    return played
