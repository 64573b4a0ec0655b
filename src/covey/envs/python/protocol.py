"""What the training process and the workers exchange: options, a report, and step records."""

import math
from collections.abc import Mapping
from typing import IO, Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Shaped

from covey.core.spec import Continuous, EnvSpec

READY = b"The covey worker is ready.\n"
"""The line that precedes a worker's answers. Python or an import may print something before it."""

LAST_STEP = 0
EPISODE_START = 1
"""The indices of an environment's two records in `shared_records`."""


class AdapterOptions(NamedTuple):
    """The options that say how to make and adapt a Python environment.

    Attributes:
        image_size: The setting `env.host.image_size`.
        parts: The setting `env.parts`.
        wrappers: The setting `env.wrappers`.
        metrics: The setting `env.metrics`.
        global_state: Whether to call the environment's `state()`.
        masks: The setting `env.host.masks`.
        agents: The number of agents, once a setting or the inspection has given it.
        detects_opponents: Whether the inspection has to find out if the agents are opposed.
        detection_seconds: The time after which random play gives up on finding that out.
        format_2_rules: Whether to adapt the environment as for a stored run of format 1 or 2.
            Under those rules, wrappers are not inspected, normalisers stay on, and scores are the
            wrapped rewards. Known games are not looked up, a time limit that the environment keeps
            itself is not read, and an agent that is done never returns. Turn-based games pay from
            `rewards` alone, and Atari follows `Atari.use_format_2_rules`.
        registrations: The pickled entries of the training process's registries, by `RegistryKey`.
        ignored_masks: The sources whose masks are for actions that a wrapper then changes.
        reads_raw_rewards: Whether scores are read beneath the wrappers, which may change rewards.
        task_wrapper: The class name of a wrapper that is a part of the task, for example because
            it plays an opponent. Scores are read outside this wrapper, and not beneath it.
    """

    image_size: int | None = None
    parts: Mapping[str, str] = {}
    wrappers: tuple[str, ...] = ()
    metrics: tuple[str, ...] = ()
    global_state: bool = True
    masks: str = "anywhere"
    agents: int | None = None
    detects_opponents: bool = True
    detection_seconds: float = math.inf
    format_2_rules: bool = False
    registrations: Mapping[Any, bytes] = {}
    # The inspection fills in the remaining fields.
    ignored_masks: tuple[str, ...] = ()
    reads_raw_rewards: bool = False
    task_wrapper: str | None = None


DEFAULT_OPTIONS = AdapterOptions()


class InspectionReport(NamedTuple):
    """What the inspection of an environment found, besides its spec.

    Attributes:
        names: The agents' names, by seat.
        parts: A short description of each part of the observation, by its name in `env.parts`.
        masks: The source of the action masks, if there are any.
        warnings: The warnings to show to the user.
        team_reward_known: False if the inspection failed to find out if the agents are opposed.
        ignored_masks: See `AdapterOptions`.
        reads_raw_rewards: See `AdapterOptions`.
        task_wrapper: See `AdapterOptions`.
        running_normaliser: Whether a `NormalizeObservation` wrapper was switched off.
        stateful_reward_wrapper: The name of a wrapper whose rewards depend on earlier episodes.
        state_error: The error that the environment's `state()` raised, if it failed.
    """

    names: tuple[str, ...]
    parts: dict[str, str]
    masks: str | None
    warnings: tuple[str, ...]
    team_reward_known: bool = True
    ignored_masks: tuple[str, ...] = ()
    reads_raw_rewards: bool = False
    task_wrapper: str | None = None
    running_normaliser: bool = False
    stateful_reward_wrapper: str | None = None
    state_error: str | None = None


class VectorStep(NamedTuple):
    """The result of one step of a vector form. `score` is the reward before any clipping."""

    observation: Shaped[np.ndarray, "env ..."]
    reward: Float[np.ndarray, " env"]
    score: Float[np.ndarray, " env"]
    terminated: Bool[np.ndarray, " env"]
    truncated: Bool[np.ndarray, " env"]


def observation_fields(spec: EnvSpec) -> dict[str, str]:
    """Return the record's field for each named part of the observation.

    An observation that is a single array has no named parts, and lies in the field "observation".
    """
    if not isinstance(spec.observation, dict):
        return {}
    return {name: f"observation/{name}" for name in spec.observation}


def record_type(spec: EnvSpec, options: AdapterOptions) -> np.dtype:
    """Return the structured dtype in which one environment reports a reset or a step.

    A record holds a `TimeStep`, together with the actions and the `Outcome` that led to it.
    """
    per_agent = (spec.agents,)
    actions = spec.actions
    layouts: dict[str, Any]
    if isinstance(spec.observation, dict):
        layouts = {
            field: spec.observation[name] for name, field in observation_fields(spec).items()
        }
    else:
        layouts = {"observation": spec.observation}

    fields: list[Any] = [
        (field, layout.dtype, per_agent + layout.shape) for field, layout in layouts.items()
    ]
    fields += [
        ("action", actions.dtype, per_agent + actions.shape),
        ("reward", "float32", per_agent),
        ("team_reward", "float32"),
        ("alive", bool, per_agent),
        ("first", bool),
        ("terminated", bool),
        ("truncated", bool),
    ]
    if spec.cuts_agents:
        fields.append(("cut", bool, per_agent))
    if spec.turns:
        fields.append(("waiting", bool, per_agent))
    if options.metrics:
        fields.append(("metrics", "float32", (len(options.metrics),)))
    if spec.state is not None:
        fields.append(("state", "float32", spec.state.shape))
    if not isinstance(actions, Continuous):
        fields.append(("legal", bool, (spec.agents, *actions.shape, actions.choices)))
    if options.reads_raw_rewards:
        fields.append(("scores", "float32", (1 + spec.agents,)))
    return np.dtype(fields)


def shared_records(file: IO[bytes], dtype: np.dtype, num_envs: int) -> np.ndarray:
    """Map `file` into memory, as the bytes of two records for each environment.

    The record at `LAST_STEP` is the result of the environment's latest step. The record at
    `EPISODE_START` is the result of its latest reset. A reset therefore never overwrites the true
    last observation of an episode.
    """
    shape = (2, num_envs, dtype.itemsize)
    return np.asarray(np.memmap(file, np.uint8, "r+", shape=shape))
