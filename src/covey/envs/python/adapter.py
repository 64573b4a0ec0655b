"""Turning one environment's dictionaries by agent into covey's arrays, and back.

The environment has PettingZoo's parallel interface. `making.build` gives it that if it has another.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from inspect import getattr_static
from typing import Any

import numpy as np
from jaxtyping import Float, Shaped

from covey.core.errors import InputError
from covey.core.spec import DEFAULT_HORIZON, Continuous, Entities, EnvSpec, Vector
from covey.envs.action_spaces import joint_actions
from covey.envs.options import MAX_EPISODE_STEPS
from covey.envs.parts import info_value
from covey.envs.python.actions import ActionCodec, MaskFinder
from covey.envs.python.gym import SingleAgentAdapter
from covey.envs.python.observations import ObservationCodec, flat_state, joint_observation
from covey.envs.python.protocol import AdapterOptions, observation_fields, record_type
from covey.envs.python.spaces import InterfaceError, checked_array
from covey.envs.python.turns import TurnBasedAdapter
from covey.envs.python.wrappers import RawRewards, innermost, layers

NO_HORIZON = 0
"""The horizon of an environment that declares none."""

_TIME_LIMIT_ATTRIBUTES = (
    "max_cycles",
    "max_steps",
    "max_timesteps",
    "max_episode_steps",
    "_max_episode_steps",
    "max_episode_length",
    "episode_length",
    "episode_limit",
)


class Adapter:
    """One environment, whose resets and steps are written into a NumPy record.

    `reset` and `step` overwrite and return the same record each time. They run for every step of
    every environment, so they prefer plain Python to NumPy calls on tiny arrays.

    Args:
        allows_nan_rewards: Whether a NaN reward is passed on, instead of raising an error.

    Attributes:
        seats: Each agent's index, by the environment's name for the agent.
        record: The latest record, of `record_type`.
        record_bytes: The same memory, viewed as bytes.
        infos: The latest infos, by agent.
        playing: The agents that are in the episode and not done.
        steps: The number of steps so far in this episode.
    """

    def __init__(
        self, env: Any, spec: EnvSpec, options: AdapterOptions, *, allows_nan_rewards: bool = False
    ) -> None:
        self.env = env
        self.spec = spec
        self.options = options
        self._allows_nan_rewards = allows_nan_rewards
        self.seats = {agent: seat for seat, agent in enumerate(env.possible_agents)}
        self.observation_codecs = _observation_codecs(env, options)
        self.action_codecs = _action_codecs(env)
        self.masks = MaskFinder(env, self.action_codecs, options.masks, options.ignored_masks)
        self._raw_rewards = None
        if options.reads_raw_rewards:
            self._raw_rewards = RawRewards(env, options.task_wrapper)
        # PettingZoo's loop gives an action to every agent in `env.agents`, even if it is done.
        self._done_agents_act = not (options.format_2_rules or isinstance(env, SingleAgentAdapter))
        self._metric_defaults = dict.fromkeys(options.metrics, math.nan)

        # The views into the record are made once, because making one costs as much as filling it.
        self.record = np.zeros((), record_type(spec, options))
        self.record_bytes = self.record.reshape(1).view(np.uint8)
        self._fields = {name: self.record[name] for name in self.record.dtype.names or ()}
        field_of = observation_fields(spec)
        self._observation_views = [
            {name: self._fields[field_of.get(name, "observation")][seat] for name in codec.parts}
            for seat, codec in enumerate(self.observation_codecs)
        ]
        self._legal_views = None
        if isinstance(spec.actions, Continuous):
            self._action_bounds = (np.min(spec.actions.low), np.max(spec.actions.high))
        else:
            legal = self._fields["legal"].reshape(spec.agents, -1, spec.actions.choices)
            self._legal_views = list(legal)
            legal[..., 0] = True  # An absent agent, or a head that an agent lacks, has one choice.
        self._cleared_bytes = self.record_bytes.copy()

    def reset(self, seed: int, *, quick: bool = False) -> np.ndarray:
        """Begin an episode, and return the record.

        Args:
            quick: Use the environment's `reset_again` if it has one, as Atari does. The result of
                that quicker reset may depend on earlier episodes.
        """
        # The method is looked up on the class, since a wrapper would forward it and miss its reset.
        if quick and hasattr(type(self.env), "reset_again"):
            observations, infos = self.env.reset_again(seed=seed)
        else:
            observations, infos = self.env.reset(seed=seed)
        self._latest_observations = dict(observations)
        self.steps = 0
        self.playing = list(self.env.agents)
        self._done: set[Any] = set()
        if not self.playing:
            raise InterfaceError("it has no agents after a reset.")
        self.write_timestep(observations, infos, self.playing)
        self._fields["first"][()] = True
        return self.record

    def step(self, actions: Shaped[np.ndarray, "agent ..."]) -> np.ndarray:
        """Step the environment, and return the record."""
        fields = self._fields
        acting = self.playing
        if self._legal_views is None:
            actions = actions.clip(*self._action_bounds)
        recipients = self.env.agents if self._done and self._done_agents_act else acting
        env_actions = self.decode_actions(actions, recipients)
        if self._raw_rewards:
            self._raw_rewards.clear()
        observations, rewards, terminations, truncations, infos = self.env.step(env_actions)
        self.steps += 1

        # An agent is "cut" if it is truncated, so that learners bootstrap from its observation.
        cut = [agent for agent in acting if truncations.get(agent) and not terminations.get(agent)]
        self._done.update(cut, filter(terminations.get, self.seats))
        if self._done and not self.options.format_2_rules:
            self._done = {
                agent for agent in self._done if self._still_done(agent, terminations, truncations)
            }
        self.playing = [agent for agent in self.env.agents if agent not in self._done]
        # The episode is truncated at covey's time limit, or if its last agents were truncated.
        truncated = self.steps >= self.spec.horizon if self.playing else bool(cut)

        if cut:  # A cut agent that gets no last observation is bootstrapped from the one before.
            previous = {agent: self._latest_observations.get(agent) for agent in cut}
            observations = previous | dict(observations)
        self._latest_observations.update(observations)
        self.write_timestep(observations, infos, self.playing + cut)
        if not truncated:  # If the whole episode is truncated, the cut agents stay alive instead.
            for agent in cut:
                fields["alive"][self.seats[agent]] = False
                fields["cut"][self.seats[agent]] = True

        fields["terminated"][()] = self.ended and not truncated
        fields["truncated"][()] = truncated
        fields["action"][:] = actions
        self._write_rewards(rewards, acting)
        if self.options.metrics:
            fields["metrics"][:] = [self._metric(key) for key in self.options.metrics]
        return self.record

    @property
    def ended(self) -> bool:
        return not self.playing or self.steps >= self.spec.horizon

    def decode_actions(
        self, actions: Shaped[np.ndarray, "agent ..."], agents: list
    ) -> dict[Any, Any]:
        """Return the actions of `agents` by agent, each as an element of its action space."""
        seats = self.seats
        codecs = self.action_codecs
        return {agent: codecs[seats[agent]].decode(actions[seats[agent]]) for agent in agents}

    def write_timestep(self, observations: Mapping, infos: Mapping, alive: list) -> np.ndarray:
        """Clear the record, write the observations, masks and global state, and return it."""
        self.record_bytes[:] = self._cleared_bytes
        self.infos = infos
        for agent, seat in self.seats.items():
            observation = observations.get(agent)
            if observation is None:
                continue
            try:
                codec = self.observation_codecs[seat]
                codec.write(observation, self._observation_views[seat], agent)
            except InterfaceError:
                if agent in alive:  # No learner needs what a dead agent sees.
                    raise

        for agent in alive:
            if agent not in self.seats:
                raise InterfaceError(f"{agent} is in its agents, but not in its possible_agents.")
            seat = self.seats[agent]
            self._fields["alive"][seat] = True
            if self.spec.turns and agent != self.env.mover:
                self._fields["waiting"][seat] = True
                continue
            observation = observations.get(agent)
            if observation is None:
                raise InterfaceError(f"the observation of {agent} is missing.")
            if self._legal_views is not None:
                mask = self.masks.find(seat, observation, infos.get(agent))
                self.action_codecs[seat].write_legal(mask, self._legal_views[seat], agent)
        if self.spec.turns:
            self._fields["waiting"] |= ~self._fields["alive"]

        if self.spec.state is not None and self.options.global_state:
            self._write_state(self.spec.state.shape)
        return self.record

    def _write_state(self, shape: tuple[int, ...]) -> None:
        try:
            state = flat_state(self.env.state(), self.options.image_size)
            self._latest_state = checked_array(state, shape, "its state()")
        except Exception:
            if self.playing:  # An environment need have no state once its episode is over.
                raise
        self._fields["state"][:] = self._latest_state

    def _still_done(self, agent: Any, terminations: Mapping, truncations: Mapping) -> bool:
        """Return whether an agent that was done is still listed, and has not come back to life."""
        if agent not in self.env.agents:
            return False
        if agent not in terminations and agent not in truncations:
            return True
        return bool(terminations.get(agent) or truncations.get(agent))

    def _write_rewards(self, rewards: Mapping, acting: list) -> None:
        allows_nan = self._allows_nan_rewards
        by_seat = [_as_reward(rewards.get(agent, 0), agent, allows_nan) for agent in self.seats]
        self._fields["reward"][:] = by_seat
        if self.spec.team_reward == "shared":
            self._fields["team_reward"][()] = by_seat[self.seats[acting[0]]]
        else:
            self._fields["team_reward"][()] = sum(by_seat)
        if self._raw_rewards:
            self._write_scores(self._raw_rewards.since_cleared(), acting)

    def _write_scores(self, raw_rewards: Float[np.ndarray, " agent"] | None, acting: list) -> None:
        """Write the team's reward and then each agent's, as they were before any wrapper."""
        if raw_rewards is None:
            raw_rewards = self._fields["reward"]
        if self.spec.team_reward == "shared":
            team_reward = raw_rewards[[self.seats[agent] for agent in acting]].mean()
        else:
            team_reward = raw_rewards.sum()
        scores = self._fields["scores"]
        scores[0] = team_reward
        scores[1:] = raw_rewards

    def _metric(self, key: str) -> float:
        """Return the mean of the finite values under `key` in the latest infos.

        If there are none, return 0, or NaN if no info has ever held one.
        """
        infos = [self.infos.get(agent) for agent in self.seats]
        infos.append(self.infos)
        values = [info_value(info, key) for info in infos]
        values = [value for value in values if value is not None]
        if any(np.asarray(value).dtype.kind not in "biuf" for value in values):
            raise InputError(
                f"env.metrics: '{key}' holds {values[0]!r:.100}, which is not a number. "
                "Leave that key out."
            )
        means = [mean for mean in map(np.mean, values) if math.isfinite(mean)]
        if not means:
            return self._metric_defaults[key]
        self._metric_defaults[key] = 0.0
        return sum(means) / len(means)


def _as_reward(reward: Any, agent: Any, allows_nan: bool) -> float:
    if isinstance(reward, (int, float, np.floating)) and (allows_nan or math.isfinite(reward)):
        return float(reward)
    return checked_array(np.squeeze(reward), (), f"the reward of {agent}").item()


class StateError(Exception):
    """The environment's `state()` failed. That matters only to a learner that reads the state."""


def describe(env: Any, options: AdapterOptions) -> EnvSpec:
    """Return the spec. This resets `env`, since only then can it show if it has a global state."""
    spec = describe_spaces(env, options)
    env.reset(seed=0)
    if not options.global_state:
        return spec
    # Some environments have a variable called `state`, which their wrappers would try to call.
    unwrapped = getattr(env, "unwrapped", env)
    if not callable(getattr(unwrapped, "state", None)):
        return spec
    try:
        state = env.state()
        if state is None:
            return spec
        shape = flat_state(state, options.image_size).shape
    except NotImplementedError:
        return spec
    except Exception as error:
        raise StateError(repr(error)) from error
    return replace(spec, state=Entities(*shape) if len(shape) == 2 else Vector(*shape))


def describe_spaces(env: Any, options: AdapterOptions) -> EnvSpec:
    """Return the spec without its global state, which needs no reset.

    covey's own adapters have a dictionary `declared`, whose items replace fields of the spec.
    """
    observation_codecs = _observation_codecs(env, options)
    action_codecs = _action_codecs(env)
    agents = len(action_codecs)
    observation = joint_observation(observation_codecs, options.parts)

    declared = dict(getattr(env, "declared", {}))
    # A setting or a wrapper may have changed the observation that was declared beneath it.
    if options.parts or not _same_array_type(declared.get("observation"), observation):
        declared.pop("observation", None)

    spec = EnvSpec(
        agents=agents,
        observation=observation,
        actions=joint_actions([codec.layout for codec in action_codecs]),
        horizon=NO_HORIZON if options.format_2_rules else _long_time_limit(env, agents),
        team_reward="sum",
        cuts_agents=agents > 1,
    )
    return replace(spec, **declared)


def _same_array_type(first: Any, second: Any) -> bool:
    return all(
        getattr(first, name, None) == getattr(second, name, None) for name in ("shape", "dtype")
    )


def _long_time_limit(env: Any, agents: int) -> int:
    """Return a time limit that `env` keeps itself, if covey's default horizon would come first."""
    arguments = getattr(getattr(innermost(env), "spec", None), "kwargs", {})
    # The Arcade Learning Environment has its limit among its arguments.
    candidates = [arguments.get("max_num_frames_per_episode")]
    for layer in layers(env):
        candidates += [getattr_static(layer, name, None) for name in _TIME_LIMIT_ATTRIBUTES]
    # A huge number is a way of saying that there is no limit.
    limits = [
        int(value)
        for value in candidates
        if isinstance(value, int | float | np.integer) and value <= MAX_EPISODE_STEPS
    ]
    steps = max(limits, default=0)
    if isinstance(env, TurnBasedAdapter):  # The limit may count rounds, and a step is one move.
        steps *= agents
    return steps if steps > DEFAULT_HORIZON else NO_HORIZON


def _observation_codecs(env: Any, options: AdapterOptions) -> list[ObservationCodec]:
    known_parts = getattr(env, "known_parts", {})
    return [
        ObservationCodec(
            env.observation_space(agent), options.image_size, options.parts, known_parts
        )
        for agent in env.possible_agents
    ]


def _action_codecs(env: Any) -> list[ActionCodec]:
    return [ActionCodec(env.action_space(agent)) for agent in env.possible_agents]
