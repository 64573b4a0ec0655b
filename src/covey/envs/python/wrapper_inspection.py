"""Finding out what an environment's wrappers do, by recording each of them during random play.

A wrapper can spoil a run without raising an error. It may change the actions but not their mask, or
keep statistics across episodes that no checkpoint saves. Its class does not say so, but comparing
what goes into each layer with what comes out does.
"""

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
from covey.envs.python.actions import MASK_ATTRIBUTES, MASK_KEYS
from covey.envs.python.adapter import Adapter
from covey.envs.python.gym import SingleAgentAdapter
from covey.envs.python.protocol import AdapterOptions
from covey.envs.python.random_play import random_episode
from covey.envs.python.turns import TurnBasedAdapter
from covey.envs.python.wrappers import (
    inner_env,
    is_passive,
    is_switched_off,
    layer_with_attribute,
    layers,
)

EPISODES = 6
MAX_STEPS = 25
"""The wrappers are recorded for `EPISODES` episodes of at most `MAX_STEPS` steps."""

_GENERATOR_TYPES = (np.random.Generator, np.random.RandomState, random.Random)

_SCALE_INDEPENDENT_WRAPPERS = (
    wrappers.DelayObservation,
    wrappers.FlattenObservation,
    wrappers.FrameStackObservation,
    wrappers.ReshapeObservation,
    wrappers.TimeAwareObservation,
)
"""The wrappers that do the same to an observation whether or not it has been normalised."""

LayerLog = dict[str, list[Any]]
"""The digests of the "observations" and of the "rewards" that one layer gave in one episode."""


class WrapperReport(NamedTuple):
    """What the wrappers were seen to do.

    Attributes:
        ignored_masks: The sources whose masks are for actions that a wrapper then changes.
        stateful_reward_wrapper: The name of a wrapper whose rewards depend on earlier episodes.
        task_wrapper: The name of the outermost wrapper that is a part of the task.
        joins_episodes: Whether an episode goes on past the time limit inside the wrappers.
    """

    ignored_masks: tuple[str, ...] = ()
    stateful_reward_wrapper: str | None = None
    task_wrapper: str | None = None
    joins_episodes: bool = False


def inspect_wrappers(
    make: Callable[[], Any], spec: EnvSpec, options: AdapterOptions
) -> WrapperReport:
    """Record the wrappers of a new instance, and report what they do.

    Raise an error if a wrapper would make a reloaded policy act differently. To find such a
    wrapper, the first episode is played again after a few others, and the two are compared.
    """
    with closing(make()) as env:
        recorders = _attach_recorders(env)
        adapter = Adapter(env, spec, options)
        wrapper_layers = [recorder.layer for recorder in recorders[:-1]]
        saved_generators = [_copy_generators(layer) for layer in wrapper_layers]
        first_logs = _record_episode(adapter, recorders, 0)
        for seed in range(1, EPISODES):
            _record_episode(adapter, recorders, seed)
        # Noise from a wrapper's own generator must not be taken for state that the wrapper keeps.
        for layer, generators in zip(wrapper_layers, saved_generators, strict=True):
            vars(layer).update(generators)
        repeated_logs = _record_episode(adapter, recorders, 0)
        ignored_masks = _masks_for_other_actions(recorders)
        task_wrapper = _task_wrapper(recorders)
        joins_episodes = _joins_episodes(adapter)
    _check_normalisers(recorders, spec)

    stateful: dict[str, str] = {}
    if first_logs != repeated_logs:
        with closing(make()) as env:
            fresh_logs = _record_episode(Adapter(env, spec, options), _attach_recorders(env), 0)
        if fresh_logs == first_logs:  # Otherwise the differences may be chance.
            stateful = _stateful_wrappers(recorders, first_logs, repeated_logs)
    if "observations" in stateful:
        raise InputError(
            f"env.wrappers: what {stateful['observations']} shows depends on earlier episodes. "
            "That state is not saved, so the policy would act differently once reloaded. Leave the "
            "wrapper out, or clear its state in reset(). covey standardises observations itself."
        )
    return WrapperReport(ignored_masks, stateful.get("rewards"), task_wrapper, joins_episodes)


class LayerRecorder:
    """A record of what passes through one layer, and of how that differs from the layer inside.

    Creating a recorder replaces the layer's `reset`, `step` and `observe` by recording versions.

    Attributes:
        inner: The recorder of the layer inside, or None for the environment at the centre.
        log: What the layer has given in this episode.
        masks: A digest of the latest masks, by source.
        changed: What the layer has changed: "actions", "observations", or the sources of masks.
        adds_actions: Whether the layer has passed on different actions within one step, as it does
            when it plays an opponent.
        steps_inner: Whether the layer has ever called the `step` of the layer inside.
    """

    def __init__(self, layer: Any, inner: "LayerRecorder | None") -> None:
        self.layer = layer
        self.inner = inner
        self.log: LayerLog = {"observations": [], "rewards": []}
        self.masks: dict[str, Any] = {}
        self.changed: set[str] = set()
        self.adds_actions = False
        self.steps_inner = False
        self._received_actions: list[Any] = []
        self._turn_based = isinstance(layer, pettingzoo.AECEnv)
        layer.reset = partial(self._reset, layer.reset)
        layer.step = partial(self._step, layer.step)
        if self._turn_based:
            layer.observe = partial(self._observe, layer.observe)

    @property
    def name(self) -> str:
        return type(self.layer).__name__

    def _reset(self, reset: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        result = reset(*arguments, **keywords)
        if self._turn_based:
            self._note_masks("info", self.layer.infos)
        elif isinstance(result, tuple) and len(result) == 2:
            observation, info = result
            self._note_observation(observation)
            self._note_masks("info", info)
        return result

    def _step(self, step: Callable[[Any], Any], action: Any) -> Any:
        received = _digest(action)
        self._received_actions.append(received)
        # The inner recorder fills this list while `step` runs.
        passed_on = self.inner._received_actions if self.inner else []
        passed_on.clear()
        try:
            result = step(action)
        finally:  # The environment may refuse an action that was changed.
            if passed_on and not _same_actions(received, passed_on[0]):
                self.changed.add("actions")
        if passed_on:
            self.steps_inner = True

        if self._turn_based:
            self.log["rewards"].append(_digest(self.layer.rewards))
            self._note_masks("info", self.layer.infos)
            return result
        if not all(_same_actions(passed_on[0], later) for later in passed_on):
            self.adds_actions = True
        observation, reward, *_, info = result
        self.log["rewards"].append(_digest(reward))
        self._note_observation(observation)
        self._note_masks("info", info)
        return result

    def _observe(self, observe: Callable[[Any], Any], agent: Any) -> Any:
        observation = observe(agent)
        self._note_observation(observation)
        return observation

    def _note_observation(self, observation: Any) -> None:
        digest = _digest(observation)
        self.log["observations"].append(digest)
        if self.inner and self.inner.log["observations"][-1:] != [digest]:
            self.changed.add("observations")
        self._note_masks("the observation", observation)

    def _note_masks(self, place: str, value: Any) -> None:
        """Record the masks in an observation or an info, which is one agent's or every agent's."""
        candidates = [value]
        if isinstance(value, Mapping):
            candidates.extend(value.values())
        elif isinstance(value, list | tuple):
            candidates.extend(value)
        containers = [candidate for candidate in candidates if isinstance(candidate, Mapping)]
        for key in MASK_KEYS:
            digests = [_digest(container[key]) for container in containers if key in container]
            if digests:
                source = f"{key} in {place}"
                self.masks[source] = digests
                if self.inner and self.inner.masks.get(source) != digests:
                    self.changed.add(source)


def _attach_recorders(env: Any) -> list[LayerRecorder]:
    """Return a recorder for each layer except covey's own adapters, from the outside in."""
    recorders = []
    inner = None
    for layer in reversed(list(layers(env))):
        if not isinstance(layer, SingleAgentAdapter | TurnBasedAdapter):
            inner = LayerRecorder(layer, inner)
            recorders.append(inner)
    return recorders[::-1]


def _record_episode(adapter: Adapter, recorders: list[LayerRecorder], seed: int) -> list[LayerLog]:
    for recorder in recorders:
        recorder.log = {name: [] for name in recorder.log}
    with suppress(Exception):  # Training will meet any real error again, and report it properly.
        for _ in random_episode(adapter, seed, MAX_STEPS):
            pass
    return [copy.deepcopy(recorder.log) for recorder in recorders]


def _stateful_wrappers(
    recorders: list[LayerRecorder], first_logs: list[LayerLog], repeated_logs: list[LayerLog]
) -> dict[str, str]:
    """Name the innermost wrappers whose "observations" and "rewards" differed on the repeat."""
    stateful: dict[str, str] = {}
    if first_logs[-1] != repeated_logs[-1]:  # The environment itself did not repeat the episode.
        return stateful
    for output in ("observations", "rewards"):
        if first_logs[0][output] == repeated_logs[0][output]:
            continue  # No difference reaches the agents.
        for recorder, first, repeated in zip(recorders, first_logs, repeated_logs, strict=True):
            if first[output] != repeated[output]:
                stateful[output] = recorder.name
    # This wrapper can show a frame of the previous episode, but only as the present one ends.
    if stateful.get("observations") == wrappers.MaxAndSkipObservation.__name__:
        del stateful["observations"]
    return stateful


def _masks_for_other_actions(recorders: list[LayerRecorder]) -> tuple[str, ...]:
    """Return the sources of masks that come unchanged through a wrapper that changes actions."""
    outermost = recorders[0].layer if recorders else None
    rewritten: set[str] = set()
    for recorder in recorders:
        if is_passive(recorder.layer):
            continue
        rewritten |= recorder.changed
        if recorder.inner is None or "actions" not in recorder.changed or _is_sticky(recorder):
            continue
        sources = [source for source in recorder.inner.masks if source not in rewritten]
        inner = inner_env(recorder.layer)
        for name in MASK_ATTRIBUTES:
            layer = layer_with_attribute(outermost, name)
            if layer is not None and layer is layer_with_attribute(inner, name):
                sources.append(name)
        return tuple(sources)
    return ()


def _is_sticky(recorder: LayerRecorder) -> bool:
    """Return whether a wrapper makes actions sticky, which delays them but keeps their meaning."""
    # SuperSuit's wrappers share one class, and differ in their `modifier_class`.
    modifier = getattr(vars(recorder.layer).get("modifier_class"), "__name__", "")
    return "sticky" in (recorder.name + modifier).lower()


def _task_wrapper(recorders: list[LayerRecorder]) -> str | None:
    """Return the outermost wrapper whose rewards cannot be read from the layer inside it."""
    for recorder in recorders[:-1]:
        bypasses_inner = bool(recorder.log["rewards"]) and not recorder.steps_inner
        if (recorder.adds_actions or bypasses_inner) and not is_passive(recorder.layer):
            return recorder.name
    return None


def _joins_episodes(adapter: Adapter) -> bool:
    """Return whether play goes on past the time limit. This leaves the limit at one step."""
    limits = [layer for layer in layers(adapter.env) if isinstance(layer, wrappers.TimeLimit)]
    if not limits:
        return False
    limits[0]._max_episode_steps = 1
    with suppress(Exception):  # Training will meet any real error again, and report it properly.
        next(random_episode(adapter, seed=0, max_steps=1))
        return bool(adapter.playing)
    return False


def _check_normalisers(recorders: list[LayerRecorder], spec: EnvSpec) -> None:
    """Raise an error if the policy cannot take over the work of a switched-off normaliser."""
    depths = [depth for depth, recorder in enumerate(recorders) if is_switched_off(recorder.layer)]
    if not depths:
        return
    advice = (
        "The statistics of NormalizeObservation are not saved, so the policy would act differently "
        "once reloaded. Leave that wrapper out: covey scales observations itself."
    )
    if isinstance(spec.observation, Grid):
        raise InputError(f"env.wrappers: a picture or a board is normalised. {advice}")
    for recorder in recorders[: depths[-1]]:
        layer = recorder.layer
        harmless = isinstance(layer, _SCALE_INDEPENDENT_WRAPPERS) or is_switched_off(layer)
        if "observations" in recorder.changed and not harmless:
            raise InputError(
                f"env.wrappers: {recorder.name} changes normalised observations. {advice}"
            )


def _copy_generators(layer: Any) -> dict[str, Any]:
    """Return copies of the layer's random generators, by attribute."""
    generators = {
        name: value for name, value in vars(layer).items() if isinstance(value, _GENERATOR_TYPES)
    }
    return copy.deepcopy(generators)


def _same_actions(first: Any, second: Any) -> bool:
    """Compare two digests of actions over their common agents, since a wrapper may play others."""
    if isinstance(first, dict) and isinstance(second, dict):
        return all(first[agent] == second[agent] for agent in first.keys() & second.keys())
    return first == second


def _digest(value: Any) -> Any:
    """Return something small that is equal for equal values, whatever their types of number."""
    if isinstance(value, Mapping):
        return {key: _digest(item) for key, item in value.items()}
    if isinstance(value, np.ndarray) and value.dtype == np.uint8 and value.ndim > 1:
        return zlib.crc32(value.tobytes())  # Converting a picture to floats would be slow.
    try:
        return zlib.crc32(np.asarray(value, float).tobytes())
    except (TypeError, ValueError):
        if isinstance(value, list | tuple):
            return [_digest(item) for item in value]
        return str(value)
