"""What one copy of an environment shows of itself before training, and while it is checked."""

from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Any

from covey.core.settings import flatten
from covey.core.spec import Continuous, EnvSpec
from covey.envs.python.adapter import NO_HORIZON, Adapter, StateError, describe, describe_spaces
from covey.envs.python.adapter_options import AdapterOptions, Facts
from covey.envs.python.groups import LONGEST_EPISODE, with_sides
from covey.envs.python.gym import MultiAgentAdapter
from covey.envs.python.layers import active_layers, layers
from covey.envs.python.normalisers import is_switched_off
from covey.envs.python.random_play import RngState, random_episode
from covey.envs.python.scores import beneath_wrappers
from covey.envs.python.wrapper_inspection import WrapperFacts, try_wrappers
from covey.envs.unread_masks import unread_masks

IGNORED_SEED = (
    "The environment ignores the seed that reset() is given, so a run's seed does not decide its "
    "episodes. It should draw from self.np_random, after calling super().reset(seed=seed)."
)
NO_MASK = (
    "The environment's actions are not masked, as {} does not hold a 0 or 1 for each. If it is no "
    "mask, set env.host.masks=none."
)
_SEEDS = (2, 1) * 4  # In turns, as LBF will not start its agents where they last stood.


def try_out(
    env: Any, reading: AdapterOptions, make: Callable[[], Any] | None = None
) -> tuple[EnvSpec, Facts]:
    """Reset `env` a few times, and play it at random if only that can show how to read it.

    Args:
        make: It makes a new copy, for the questions that need one.
    """
    state_fault = None
    try:
        spec = describe(env, reading)
    except StateError as error:
        spec = describe_spaces(env, reading)
        state_fault = str(error)
    played = replace(spec, state=None, horizon=spec.horizon or LONGEST_EPISODE)

    wrappers = WrapperFacts()
    if make and reading.format >= 3 and active_layers(env):
        wrappers = try_wrappers(make, played, reading)
    if wrappers.outlasts_limit:
        spec = replace(spec, horizon=NO_HORIZON)
    adapter = Adapter(env, played, reading._replace(ignored_masks=wrappers.ignored_masks))

    doubts = []
    if _ignores_seed(adapter, make):
        doubts.append(IGNORED_SEED)
    doubts += _doubts_of_masks(adapter)
    if reading.format >= 3 and _pays_one_reward(adapter):
        spec = replace(spec, team_reward="shared")
    spec, sides_known = with_sides(spec, adapter)

    parts = {name: x for observer in adapter.observers for name, x in observer.words.items()}
    if "observation" in getattr(env, "declared", {}) and not reading.parts:
        parts = {}
    return spec, Facts(
        names=tuple(map(str, adapter.seats)),
        parts=parts,
        masks=adapter.masks.source,
        doubts=tuple(doubts),
        sides_known=sides_known,
        ignored_masks=wrappers.ignored_masks,
        own_rewards=reading.format >= 3 and bool(beneath_wrappers(env, wrappers.task_wrapper)),
        task_wrapper=wrappers.task_wrapper,
        running_normaliser=any(map(is_switched_off, layers(env))),
        running_rewards=wrappers.running_rewards,
        state_fault=state_fault,
    )


def _doubts_of_masks(adapter: Adapter) -> list[str]:
    """Return a warning for each thing that is named like a mask, if no mask was found."""
    reading = adapter.reading
    if adapter.masks.source or reading.ignored_masks or reading.masks == "none":
        return []
    if adapter.masks.passed_over:
        return [NO_MASK.format(adapter.masks.passed_over)]
    if isinstance(adapter.spec.actions, Continuous):
        return []
    return unread_masks(info_keys(adapter))


def _pays_one_reward(adapter: Adapter) -> bool:
    """Return whether several agents behind Gymnasium's interface are given a single reward."""
    if not isinstance(adapter.env, MultiAgentAdapter) or adapter.spec.agents == 1:
        return False
    with suppress(Exception):  # Training will meet any fault again, and can say where.
        next(random_episode(adapter, 0, 1))
    return adapter.env.pays_one_reward


def _ignores_seed(adapter: Adapter, make: Callable[[], Any] | None) -> bool:
    """Return whether the starts of episodes vary, but not with their seeds."""
    starts = _starts(adapter, _SEEDS)
    if starts[2:-2] == starts[4:]:
        return False
    if make is None:
        return True
    # A start may depend on earlier episodes as well as on the seed, so new copies are compared.
    copies = []
    for seeds in (_SEEDS, _SEEDS, [seed + 2 for seed in _SEEDS]):
        RngState()
        with closing(make()) as env:
            copies.append(_starts(Adapter(env, adapter.spec, adapter.reading), seeds))
    first, same_seeds, other_seeds = copies
    return first != same_seeds or first == other_seeds


def _starts(adapter: Adapter, seeds: Sequence[int]) -> list[bytes]:
    starts = []
    for seed in seeds:
        RngState(seed)
        starts.append(adapter.reset(seed, again=True).tobytes())
    return starts


def info_keys(adapter: Adapter) -> set[str]:
    """The keys of the latest infos."""
    infos = adapter.infos
    holders = [*(infos.get(agent) for agent in adapter.seats)]
    holders.append({key: value for key, value in infos.items() if key not in adapter.seats})
    return {key for info in holders if isinstance(info, dict) for key in flatten(info)}
