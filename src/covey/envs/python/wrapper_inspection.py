"""What an environment's wrappers do, found by watching each of them during random play."""

import copy
import random
import zlib
from collections.abc import Callable, Mapping
from contextlib import closing, suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pettingzoo
from gymnasium import wrappers

from covey.core.errors import InputError
from covey.core.spec import EnvSpec, Grid
from covey.envs.python.adapter import Adapter
from covey.envs.python.adapter_options import AdapterOptions
from covey.envs.python.gym import SingleAgentAdapter
from covey.envs.python.layers import inside, is_passive, layers
from covey.envs.python.masks import KEYS, MEMBERS, owner
from covey.envs.python.normalisers import REARRANGING, is_switched_off
from covey.envs.python.random_play import random_episode
from covey.envs.python.turns import Turns

EPISODES = 6
STEPS = 25
"""The wrappers are watched for this many episodes of at most this many steps."""
_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)


class WrapperFacts(NamedTuple):
    """What the wrappers were seen to do.

    Attributes:
        ignored_masks: The places whose masks are for actions that a wrapper then changes.
        running_rewards: The name of a wrapper whose rewards depend on earlier episodes.
        task_wrapper: The name of the outermost wrapper that plays a part of the task.
        outlasts_limit: An episode goes on when the time limit inside the wrappers is reached.
    """

    ignored_masks: tuple[str, ...] = ()
    running_rewards: str | None = None
    task_wrapper: str | None = None
    outlasts_limit: bool = False


class Spy:
    """It records what passes through one layer, and how that differs from the layer inside.

    Attributes:
        log: Digests of the observations and of the rewards that the layer has given.
        masks: A digest of the latest mask in each place.
        changed: What the layer has changed: "actions", "observations", or the places of masks.
        moves_itself: In one step it has passed on unlike actions, as when it plays an opponent.
        steps_inner: It has called the `step` of the layer inside, and not only gone around it.
    """

    def __init__(self, layer: Any, inner: "Spy | None") -> None:
        self.layer = layer
        self.inner = inner
        self.log: dict[str, list[Any]] = {"observations": [], "rewards": []}
        self.masks: dict[str, Any] = {}
        self.changed: set[str] = set()
        self.moves_itself = False
        self.steps_inner = False
        self._actions: list[Any] = []
        self._turn_based = isinstance(layer, pettingzoo.AECEnv)
        layer.reset = partial(self._reset, layer.reset)
        layer.step = partial(self._step, layer.step)
        if self._turn_based:
            layer.observe = partial(self._observe, layer.observe)

    @property
    def name(self) -> str:
        return type(self.layer).__name__

    def _reset(self, reset: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        result = reset(*arguments, **options)
        if self._turn_based:
            self._note_masks("info", self.layer.infos)
        elif isinstance(result, tuple) and len(result) == 2:
            self._note_observation(result[0])
            self._note_masks("info", result[1])
        return result

    def _step(self, step: Callable[[Any], Any], action: Any) -> Any:
        self._actions.append(given := _digest(action))
        passed = self.inner._actions if self.inner else []
        passed.clear()
        try:
            result = step(action)
        finally:  # The environment may refuse an action that was changed.
            if passed and not _same_actions(given, passed[0]):
                self.changed.add("actions")
        self.steps_inner |= bool(passed)
        if not self._turn_based and not all(_same_actions(passed[0], x) for x in passed):
            self.moves_itself = True
        if self._turn_based:
            self.log["rewards"].append(_digest(self.layer.rewards))
            self._note_masks("info", self.layer.infos)
        else:
            self.log["rewards"].append(_digest(result[1]))
            self._note_observation(result[0])
            self._note_masks("info", result[-1])
        return result

    def _observe(self, observe: Callable[[Any], Any], agent: Any) -> Any:
        observation = observe(agent)
        self._note_observation(observation)
        return observation

    def _note_observation(self, observation: Any) -> None:
        self.log["observations"].append(digest := _digest(observation))
        if self.inner and self.inner.log["observations"][-1:] != [digest]:
            self.changed.add("observations")
        self._note_masks("the observation", observation)

    def _note_masks(self, place: str, holder: Any) -> None:
        """`holder` is one agent's, or has an item for each."""
        holders = [holder]
        if isinstance(holder, Mapping | list | tuple):
            holders += holder.values() if isinstance(holder, Mapping) else holder
        for key in KEYS:
            found = [_digest(x[key]) for x in holders if isinstance(x, Mapping) and key in x]
            if found:
                source = f"{key} in {place}"
                self.masks[source] = found
                if self.inner and self.inner.masks.get(source) != found:
                    self.changed.add(source)


def try_wrappers(make: Callable[[], Any], spec: EnvSpec, reading: AdapterOptions) -> WrapperFacts:
    """Watch the wrappers of a new copy, and refuse any under which a policy cannot be reloaded."""
    with closing(make()) as env:
        spies = _spy_on(env)
        adapter = Adapter(env, spec, reading)
        generators = [_generators(spy.layer) for spy in spies[:-1]]
        first = _logs_of_episode(adapter, spies, 0)
        for seed in range(1, EPISODES):
            _logs_of_episode(adapter, spies, seed)
        for spy, saved in zip(spies, generators, strict=False):
            vars(spy.layer).update(saved)  # Noise from a wrapper's own generator is no memory.
        again = _logs_of_episode(adapter, spies, 0)
        ignored_masks = _masks_for_other_actions(spies)
        task_wrapper = _task_wrapper(spies)
        outlasts_limit = _outlasts_limit(adapter)
    _check_normalisers(spies, spec)

    remembering: dict[str, str] = {}
    if first != again:
        with closing(make()) as env:
            fresh = _logs_of_episode(Adapter(env, spec, reading), _spy_on(env), 0)
        if fresh == first:  # Otherwise the differences may be chance.
            remembering = _innermost_changes(spies, first, again)
    if "observations" in remembering:
        raise InputError(
            f"env.wrappers: what {remembering['observations']} shows depends on earlier episodes. "
            "That state is not saved, so the policy would act differently once reloaded. Leave it "
            "out, or clear it in reset(). covey standardises observations itself."
        )
    return WrapperFacts(ignored_masks, remembering.get("rewards"), task_wrapper, outlasts_limit)


def _spy_on(env: Any) -> list[Spy]:
    """Return a spy for each of the library's layers, from the outside in."""
    spies: list[Spy] = []
    for layer in reversed(list(layers(env))):
        if not isinstance(layer, SingleAgentAdapter | Turns):
            spies.insert(0, Spy(layer, spies[0] if spies else None))
    return spies


def _logs_of_episode(adapter: Adapter, spies: list[Spy], seed: int) -> list[dict[str, list]]:
    for spy in spies:
        spy.log = {name: [] for name in spy.log}
    with suppress(Exception):  # Training will meet any real fault again, and can say where.
        for _ in random_episode(adapter, seed, STEPS):
            pass
    return [copy.deepcopy(spy.log) for spy in spies]


def _innermost_changes(spies: list[Spy], first: list[dict], again: list[dict]) -> dict[str, str]:
    """Return the wrapper that gave other observations, and the one that gave other rewards."""
    found: dict[str, str] = {}
    if first[-1] != again[-1]:  # The environment itself did not repeat the episode.
        return found
    for spy, before, after in zip(spies, first, again, strict=True):
        for name in before:
            if before[name] != after[name] and first[0][name] != again[0][name]:
                found[name] = spy.name
    # This one can show a frame of the last episode, but only as the present one ends.
    if found.get("observations") == wrappers.MaxAndSkipObservation.__name__:
        del found["observations"]
    return found


def _masks_for_other_actions(spies: list[Spy]) -> tuple[str, ...]:
    """Return where masks come unchanged from beneath a wrapper that changes actions."""
    active = [spy for spy in spies if not is_passive(spy.layer)]
    for depth, spy in enumerate(active):
        # A sticky action is delayed, but keeps its meaning.
        names = spy.name + getattr(vars(spy.layer).get("modifier_class"), "__name__", "")
        if spy.inner is None or "actions" not in spy.changed or "sticky" in names.lower():
            continue
        rewritten = {place for outer in active[: depth + 1] for place in outer.changed}
        places = [place for place in spy.inner.masks if place not in rewritten]
        for name in MEMBERS:
            holder = owner(spies[0].layer, name)
            if holder is not None and holder is owner(inside(spy.layer), name):
                places.append(name)
        return tuple(places)
    return ()


def _task_wrapper(spies: list[Spy]) -> str | None:
    """Return the outermost wrapper whose rewards cannot be read from the layer inside it."""
    for spy in spies[:-1]:
        goes_around = bool(spy.log["rewards"]) and not spy.steps_inner
        if (spy.moves_itself or goes_around) and not is_passive(spy.layer):
            return spy.name
    return None


def _outlasts_limit(adapter: Adapter) -> bool:
    """Return whether a wrapper joins episodes together. This spoils the copy's time limit."""
    limits = [layer for layer in layers(adapter.env) if isinstance(layer, wrappers.TimeLimit)]
    if not limits:
        return False
    limits[0]._max_episode_steps = 1
    with suppress(Exception):  # Training will meet any real fault again, and can say where.
        next(random_episode(adapter, 0, 1))
        return bool(adapter.playing)
    return False


def _check_normalisers(spies: list[Spy], spec: EnvSpec) -> None:
    """Refuse a running normaliser whose work the policy cannot take over."""
    depths = [depth for depth, spy in enumerate(spies) if is_switched_off(spy.layer)]
    if not depths:
        return
    advice = (
        "The statistics of NormalizeObservation are not saved, so the policy would act differently "
        "once reloaded. Leave it out: covey scales observations itself."
    )
    if isinstance(spec.observation, Grid):
        raise InputError(f"env.wrappers: a picture or a board is normalised. {advice}")
    for spy in spies[: depths[-1]]:
        harmless = isinstance(spy.layer, REARRANGING) or is_switched_off(spy.layer)
        if "observations" in spy.changed and not harmless:
            raise InputError(f"env.wrappers: {spy.name} changes normalised observations. {advice}")


def _generators(layer: Any) -> dict[str, Any]:
    found = {name: x for name, x in vars(layer).items() if isinstance(x, _GENERATORS)}
    return copy.deepcopy(found)


def _same_actions(given: Any, passed: Any) -> bool:
    """A wrapper may play some agents itself."""
    if isinstance(given, dict) and isinstance(passed, dict):
        return all(passed[agent] == given[agent] for agent in given.keys() & passed.keys())
    return given == passed


def _digest(value: Any) -> Any:
    """Return something small that is equal for equal values, whatever their types of number."""
    if isinstance(value, Mapping):
        return {key: _digest(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim > 1:
        return zlib.crc32(value.tobytes())  # A picture would be slow to convert.
    try:
        return zlib.crc32(np.asarray(value, float).tobytes())
    except (TypeError, ValueError):
        return [_digest(item) for item in value] if isinstance(value, list | tuple) else str(value)
