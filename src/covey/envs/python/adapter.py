"""One copy of a parallel environment, seen as covey sees it. Dictionaries of agents end here."""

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
from covey.envs.options import LONGEST
from covey.envs.parts import info_value
from covey.envs.python.actions import ActionCodec
from covey.envs.python.adapter_options import AdapterOptions, record_type_of
from covey.envs.python.gym import SingleAgentAdapter
from covey.envs.python.layers import layers
from covey.envs.python.masks import Masks
from covey.envs.python.observations import ObservationCodec, flat_state, joint_observation
from covey.envs.python.records import observation_fields
from covey.envs.python.scores import OwnRewards
from covey.envs.python.spaces import BreachError, checked
from covey.envs.python.turns import Turns

NO_HORIZON = 0
"""The horizon of an environment that declares none."""
_LIMITS = (
    *("max_cycles", "max_steps", "max_timesteps", "max_episode_steps", "_max_episode_steps"),
    *("max_episode_length", "episode_length", "episode_limit"),
)
"""The attributes in which environments and wrappers keep their time limits."""


class StateError(Exception):
    """The environment's state() failed. That matters only to a learner that reads it."""


def describe(env: Any, reading: AdapterOptions) -> EnvSpec:
    """The spec. Only a reset can show whether there is a global state."""
    spec = describe_spaces(env, reading)
    env.reset(seed=0)
    # Some keep their own variables under this name, behind wrappers that would call them.
    offered = reading.global_state and callable(getattr(getattr(env, "unwrapped", env), "state", 0))
    try:
        state = env.state() if offered else None
        if state is None:
            return spec
        shape = flat_state(state, reading.image_size).shape
    except NotImplementedError:
        return spec
    except Exception as error:
        raise StateError(repr(error)) from error
    return replace(spec, state=Entities(*shape) if len(shape) == 2 else Vector(*shape))


def describe_spaces(env: Any, reading: AdapterOptions) -> EnvSpec:
    """The spec without its state. covey's own wrappers add what they have `declared`."""
    observers, movers = _translators(env, reading)
    declared = dict(getattr(env, "declared", {}))
    observation = joint_observation(observers, reading.parts)
    for name in ("shape", "dtype"):  # A wrapper may have changed what was declared beneath it.
        as_declared = getattr(declared.get("observation"), name, None)
        if reading.parts or as_declared != getattr(observation, name, None):
            declared.pop("observation", None)
    spec = EnvSpec(
        agents=len(movers),
        observation=observation,
        actions=joint_actions([mover.moves for mover in movers]),
        horizon=_long_limit(env, len(movers)) if reading.format >= 3 else NO_HORIZON,
        team_reward="sum",
        cuts_agents=len(movers) > 1,
    )
    return replace(spec, **declared)


def _long_limit(env: Any, agents: int) -> int:
    """Return a limit that the environment keeps itself, if that would outlast the default one."""
    *_, core = layers(env)
    arguments = getattr(getattr(core, "spec", None), "kwargs", {})
    found = [arguments.get("max_num_frames_per_episode")]  # The Arcade Learning Environment's.
    found += [getattr_static(layer, name, None) for layer in layers(env) for name in _LIMITS]
    # A huge number is a way of saying that there is no limit.
    limits = [int(x) for x in found if isinstance(x, int | float | np.integer) and x <= LONGEST]
    steps = max(limits, default=0)
    if isinstance(env, Turns):
        steps *= agents
    return steps if steps > DEFAULT_HORIZON else NO_HORIZON


class Adapter:
    """`reset` and `step` overwrite and return one record, of `record_type_of`.

    It runs for every step of every copy, so it prefers plain Python to NumPy calls on tiny arrays.

    Attributes:
        infos: The latest, by agent.
    """

    def __init__(self, env: Any, spec: EnvSpec, reading: AdapterOptions) -> None:
        self.env, self.spec, self.reading = env, spec, reading
        self.passes_nan = False  # As a reward. It then fails one seed, not the run.
        self.seats = {agent: seat for seat, agent in enumerate(env.possible_agents)}
        self.observers, self.movers = _translators(env, reading)
        self.masks = Masks(env, self.movers, reading.masks, reading.ignored_masks)
        self._own_rewards = OwnRewards(env, reading.task_wrapper) if reading.own_rewards else None
        self.record = np.zeros((), record_type_of(spec, reading))
        self.bytes = self.record.reshape(1).view(np.uint8)
        self._out = out = {name: self.record[name] for name in self.record.dtype.names or ()}
        fields = observation_fields(spec)
        self._parts = [
            {name: out[fields.get(name, "observation")][seat] for name in observer.parts}
            for seat, observer in enumerate(self.observers)
        ]
        self._legal = None
        if isinstance(spec.actions, Continuous):
            self._bounds = np.min(spec.actions.low), np.max(spec.actions.high)
        else:
            legal = out["legal"].reshape(spec.agents, -1, spec.actions.choices)
            self._legal = list(legal)
            legal[..., 0] = True  # The one choice of an absent agent, or of a head it lacks.
        self._follows_list = reading.format >= 3 and not isinstance(env, SingleAgentAdapter)
        self._blank = self.bytes.copy()
        self._absent = dict.fromkeys(reading.metrics, math.nan)

    def reset(self, seed: int, *, again: bool = False) -> np.ndarray:
        """`again` allows a quicker reset, whose result may depend on the episodes before it."""
        quick = again and hasattr(type(self.env), "reset_again")  # A wrapper needs its own reset.
        observations, infos = (self.env.reset_again if quick else self.env.reset)(seed=seed)
        self._latest = dict(observations)
        self.steps, self.playing, self.gone = 0, list(self.env.agents), set[Any]()
        if not self.playing:
            raise BreachError("it has no agents after a reset.")
        self.show(observations, infos, self.playing)
        self._out["first"][()] = True
        return self.record

    def step(self, actions: Shaped[np.ndarray, "agent ..."]) -> np.ndarray:
        spec, out, seats, acting = self.spec, self._out, self.seats, self.playing
        if self._legal is None:
            actions = actions.clip(*self._bounds)
        # PettingZoo's own loop gives an action to every agent that is listed, even if it is done.
        listed = self.env.agents if self.gone and self._follows_list else acting
        moves = self.moves(actions, listed)
        if self._own_rewards:
            self._own_rewards.clear()
        observations, rewards, terminations, truncations, infos = self.env.step(moves)
        self.steps += 1

        cut = [agent for agent in acting if truncations.get(agent) and not terminations.get(agent)]
        self.gone.update(cut, filter(terminations.get, seats))
        if self.gone and self.reading.format >= 3:
            self.gone = {x for x in self.gone if self._still_done(x, terminations, truncations)}
        self.playing = [agent for agent in self.env.agents if agent not in self.gone]
        truncated = self.steps >= spec.horizon if self.playing else bool(cut)
        # Those cut short are bootstrapped. If the whole episode is, they stay alive in its end.
        # One that is given no last observation is bootstrapped from the one before.
        if cut:
            observations = {agent: self._latest.get(agent) for agent in cut} | dict(observations)
        self._latest.update(observations)
        self.show(observations, infos, self.playing + cut)
        for agent in () if truncated else cut:
            out["alive"][seats[agent]], out["cut"][seats[agent]] = False, True

        out["terminated"][()], out["truncated"][()] = self.ended and not truncated, truncated
        reward = [_number(rewards.get(agent, 0), agent, self.passes_nan) for agent in seats]
        out["action"][:], out["reward"][:] = actions, reward
        shared = spec.team_reward == "shared"
        out["team_reward"][()] = reward[seats[acting[0]]] if shared else sum(reward)
        if self._own_rewards:
            self._write_scores(self._own_rewards.since_cleared(), acting)
        if self._absent:
            out["metrics"][:] = [self._metric(key) for key in self.reading.metrics]
        return self.record

    def _still_done(self, agent: Any, terminations: Mapping, truncations: Mapping) -> bool:
        """Return whether an agent that was done is still listed, and not said to play again."""
        if agent not in self.env.agents:
            return False
        said = agent in terminations or agent in truncations
        return not said or bool(terminations.get(agent) or truncations.get(agent))

    def _write_scores(self, own: Float[np.ndarray, " agent"] | None, acting: list) -> None:
        """Write the team's and the agents' rewards as they were before any wrapper."""
        if own is None:
            own = self._out["reward"]
        if self.spec.team_reward == "shared":
            team = own[[self.seats[agent] for agent in acting]].mean()
        else:
            team = own.sum()
        self._out["scores"][:] = team, *own

    @property
    def ended(self) -> bool:
        return not self.playing or self.steps >= self.spec.horizon

    def moves(self, actions: Shaped[np.ndarray, "agent ..."], agents: list) -> dict[Any, Any]:
        """The actions of `agents`, as the environment takes them."""
        seats = self.seats
        return {agent: self.movers[seats[agent]].action(actions[seats[agent]]) for agent in agents}

    def show(self, observations: Mapping, infos: Mapping, alive: list) -> np.ndarray:
        """Clear the record, and write what can be seen."""
        self.bytes[:], self.infos = self._blank, infos
        for agent, seat in self.seats.items():
            if (observation := observations.get(agent)) is None:
                continue
            try:
                self.observers[seat].write(observation, self._parts[seat], agent)
            except BreachError:
                if agent in alive:  # No learner needs what a dead agent sees.
                    raise
        for agent in alive:
            if agent not in self.seats:
                raise BreachError(f"{agent} is in its agents, but not in its possible_agents.")
            seat = self.seats[agent]
            self._out["alive"][seat] = True
            if self.spec.turns and agent != self.env.mover:
                self._out["waiting"][seat] = True
            elif (observation := observations.get(agent)) is None:
                raise BreachError(f"the observation of {agent} is missing.")
            elif self._legal is not None:
                mask = self.masks.of(seat, observation, infos.get(agent))
                self.movers[seat].write_legal(mask, self._legal[seat], agent)
        if self.spec.turns:
            self._out["waiting"] |= ~self._out["alive"]
        if self.spec.state is not None and self.reading.global_state:
            try:
                state = flat_state(self.env.state(), self.reading.image_size)
                self._latest_state = checked(state, self.spec.state.shape, "its state()")
            except Exception:
                if self.playing:  # An environment need have no state once its episode is over.
                    raise
            self._out["state"][:] = self._latest_state
        return self.record

    def _metric(self, key: str) -> float:
        """The mean over the agents with a finite one. If none has: 0, or NaN if none ever had."""
        holders = [*(self.infos.get(agent) for agent in self.seats), self.infos]
        values = [x for x in (info_value(info, key) for info in holders) if x is not None]
        if any(np.asarray(value).dtype.kind not in "biuf" for value in values):
            raise InputError(f"env.metrics: '{key}' holds {values[0]!r:.100}, which is no number.")
        if not (means := [x for x in map(np.mean, values) if math.isfinite(x)]):
            return self._absent[key]
        self._absent[key] = 0.0
        return sum(means) / len(means)


def _number(reward: Any, agent: Any, passes_nan: bool) -> float:
    if isinstance(reward, (int, float, np.floating)) and (passes_nan or math.isfinite(reward)):
        return float(reward)
    return checked(np.squeeze(reward), (), f"the reward of {agent}").item()


def _translators(
    env: Any, reading: AdapterOptions
) -> tuple[list[ObservationCodec], list[ActionCodec]]:
    agents, kinds = env.possible_agents, (reading.parts, getattr(env, "known_parts", {}))
    return (
        [
            ObservationCodec(env.observation_space(agent), reading.image_size, *kinds)
            for agent in agents
        ],
        [ActionCodec(env.action_space(agent)) for agent in agents],
    )
