"""Inspecting one instance of an environment before training, to find out how to adapt it."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from covey.core.settings import flatten
from covey.core.spec import Continuous, EnvSpec
from covey.envs.python.adapter import NO_HORIZON, Adapter, StateError, describe, describe_spaces
from covey.envs.python.gym import MultiAgentAdapter
from covey.envs.python.protocol import AdapterOptions, InspectionReport
from covey.envs.python.random_play import random_episode, seed_global_generators
from covey.envs.python.teams import LONGEST_EPISODE, with_teams
from covey.envs.python.wrapper_inspection import WrapperReport, inspect_wrappers
from covey.envs.python.wrappers import active_layers, is_switched_off, layers, raw_reward_layers
from covey.envs.unread_masks import unread_masks

_SEEDS = (2, 1) * 4
"""The seeds of the test resets. They alternate, as LBF never starts agents where they stood."""


def inspect_env(
    env: Any, options: AdapterOptions, make: Callable[[], Any] | None = None
) -> tuple[EnvSpec, InspectionReport]:
    """Return the spec of `env`, and a report of what else was found.

    This resets `env` a few times. It plays at random only where nothing else gives the answer.

    Args:
        make: A function that makes another instance, for the tests that need a new one.
    """
    state_error = None
    try:
        spec = describe(env, options)
    except StateError as error:
        spec = describe_spaces(env, options)
        state_error = str(error)
    random_play_spec = replace(spec, state=None, horizon=spec.horizon or LONGEST_EPISODE)

    wrappers = WrapperReport()
    if make and not options.format_2_rules and active_layers(env):
        wrappers = inspect_wrappers(make, random_play_spec, options)
    if wrappers.joins_episodes:
        spec = replace(spec, horizon=NO_HORIZON)
    adapter = Adapter(env, random_play_spec, options._replace(ignored_masks=wrappers.ignored_masks))

    warnings = []
    if _ignores_seed(adapter, make):
        warnings.append(
            "The environment ignores the seed that reset() is given, so a run's seed does not "
            "decide its episodes. It should draw from self.np_random, after calling "
            "super().reset(seed=seed)."
        )
    warnings += _mask_warnings(adapter)

    reads_raw_rewards = False
    if not options.format_2_rules:
        reads_raw_rewards = bool(raw_reward_layers(env, wrappers.task_wrapper))
        if _pays_one_reward(adapter):
            spec = replace(spec, team_reward="shared")
    spec, team_reward_known = with_teams(spec, adapter)

    return spec, InspectionReport(
        names=tuple(map(str, adapter.seats)),
        parts=_part_descriptions(adapter),
        masks=adapter.masks.source,
        warnings=tuple(warnings),
        team_reward_known=team_reward_known,
        ignored_masks=wrappers.ignored_masks,
        reads_raw_rewards=reads_raw_rewards,
        task_wrapper=wrappers.task_wrapper,
        running_normaliser=any(map(is_switched_off, layers(env))),
        stateful_reward_wrapper=wrappers.stateful_reward_wrapper,
        state_error=state_error,
    )


def info_keys(adapter: Adapter) -> set[str]:
    """Return the keys of the latest infos. A nested key is written with dots."""
    infos = [adapter.infos.get(agent) for agent in adapter.seats]
    infos.append({key: value for key, value in adapter.infos.items() if key not in adapter.seats})
    return {key for info in infos if isinstance(info, dict) for key in flatten(info)}


def _part_descriptions(adapter: Adapter) -> dict[str, str]:
    """Describe each part of the observation, unless the environment has declared its layout."""
    if "observation" in getattr(adapter.env, "declared", {}) and not adapter.options.parts:
        return {}
    descriptions: dict[str, str] = {}
    for codec in adapter.observation_codecs:
        descriptions |= codec.descriptions
    return descriptions


def _mask_warnings(adapter: Adapter) -> list[str]:
    """Return a warning for each thing that is named like a mask, if no mask was found."""
    options = adapter.options
    if adapter.masks.source or options.ignored_masks or options.masks == "none":
        return []
    if adapter.masks.rejected_source:
        return [
            f"The environment's actions are not masked, as {adapter.masks.rejected_source} does "
            "not hold a 0 or 1 for each action. If it is not a mask, set env.host.masks=none."
        ]
    if isinstance(adapter.spec.actions, Continuous):
        return []
    return unread_masks(info_keys(adapter))


def _pays_one_reward(adapter: Adapter) -> bool:
    """Return whether several agents behind Gymnasium's interface are given a single reward."""
    if not isinstance(adapter.env, MultiAgentAdapter) or adapter.spec.agents == 1:
        return False
    with suppress(Exception):  # Training will meet any real error again, and report it properly.
        next(random_episode(adapter, seed=0, max_steps=1))
    return adapter.env.pays_one_reward


def _ignores_seed(adapter: Adapter, make: Callable[[], Any] | None) -> bool:
    """Return whether the starts of episodes vary, but not with their seeds."""
    # After the first two resets, each start should equal the one with the same seed, two later.
    starts = _episode_starts(adapter, _SEEDS)
    if starts[2:-2] == starts[4:]:
        return False
    if make is None:
        return True

    # A start may depend on earlier episodes as well as on the seed, so new instances are compared.
    def starts_of_new_instance(seeds: Sequence[int]) -> list[bytes]:
        seed_global_generators()
        with closing(make()) as env:
            return _episode_starts(Adapter(env, adapter.spec, adapter.options), seeds)

    first = starts_of_new_instance(_SEEDS)
    with_same_seeds = starts_of_new_instance(_SEEDS)
    with_other_seeds = starts_of_new_instance([seed + 2 for seed in _SEEDS])
    return first != with_same_seeds or first == with_other_seeds


def _episode_starts(adapter: Adapter, seeds: Sequence[int]) -> list[bytes]:
    starts = []
    for seed in seeds:
        seed_global_generators(seed)
        starts.append(adapter.reset(seed, quick=True).tobytes())
    return starts
