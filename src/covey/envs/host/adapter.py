"""One copy of a parallel environment, seen as covey sees it. Dictionaries of agents end here."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Shaped

from covey.core.errors import InputError
from covey.core.spec import Continuous, Entities, EnvSpec, Vector
from covey.envs.host.actions import Mover
from covey.envs.host.masks import Masks
from covey.envs.host.observations import Observer, flat_state, joint_observation
from covey.envs.host.reading import Reading
from covey.envs.host.records import observation_fields, record_type
from covey.envs.host.spaces import BreachError, checked
from covey.envs.moves import joint_actions
from covey.envs.parts import info_value

NO_HORIZON = 0
"""The horizon of an environment that declares none."""


def describe(env: Any, reading: Reading) -> EnvSpec:
    """The spec. Only a reset can show whether there is a global state."""
    spec = describe_spaces(env, reading)
    env.reset(seed=0)
    # Some keep their own variables under this name, behind wrappers that would call them.
    offered = reading.global_state and callable(getattr(getattr(env, "unwrapped", env), "state", 0))
    try:
        state = env.state() if offered else None
    except NotImplementedError:
        state = None
    if state is None:
        return spec
    shape = flat_state(state, reading.image_size).shape
    return replace(spec, state=Entities(*shape) if len(shape) == 2 else Vector(*shape))


def describe_spaces(env: Any, reading: Reading) -> EnvSpec:
    """The spec without its state. covey's own wrappers add what they have `declared`."""
    observers, movers = _translators(env, reading)
    declared = dict(getattr(env, "declared", {}))
    if reading.parts:
        declared.pop("observation", None)
    spec = EnvSpec(
        agents=len(movers),
        observation=joint_observation(observers, reading.parts),
        actions=joint_actions([mover.moves for mover in movers]),
        horizon=NO_HORIZON,
        team_reward="sum",
        cuts_agents=len(movers) > 1,
    )
    return replace(spec, **declared)


class Adapter:
    """`reset` and `step` overwrite and return one record, of `record_type`.

    It runs for every step of every copy, so it prefers plain Python to NumPy calls on tiny arrays.

    Attributes:
        infos: The latest, by agent.
    """

    def __init__(self, env: Any, spec: EnvSpec, reading: Reading) -> None:
        self.env, self.spec, self.reading = env, spec, reading
        self.passes_nan = False  # As a reward. It then fails one seed, not the run.
        self.seats = {agent: seat for seat, agent in enumerate(env.possible_agents)}
        self.observers, self.movers = _translators(env, reading)
        self.masks = Masks(env, self.movers, reading.masks)
        self.record = np.zeros((), record_type(spec, len(reading.metrics)))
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
        self._blank = self.bytes.copy()
        self._absent = dict.fromkeys(reading.metrics, math.nan)

    def reset(self, seed: int, *, again: bool = False) -> np.ndarray:
        """`again` allows a quicker reset, whose result may depend on the episodes before it."""
        reset = getattr(self.env, "reset_again", self.env.reset) if again else self.env.reset
        observations, infos = reset(seed=seed)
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
        moves = self.moves(actions, acting)
        observations, rewards, terminations, truncations, infos = self.env.step(moves)
        self.steps += 1

        cut = [agent for agent in acting if truncations.get(agent) and not terminations.get(agent)]
        self.gone.update(cut, filter(terminations.get, seats))
        self.playing = [agent for agent in self.env.agents if agent not in self.gone]
        truncated = self.steps >= spec.horizon if self.playing else bool(cut)
        # Those cut short are bootstrapped. If the whole episode is, they stay alive in its end.
        self.show(observations, infos, self.playing + cut)
        for agent in () if truncated else cut:
            out["alive"][seats[agent]], out["cut"][seats[agent]] = False, True

        out["terminated"][()], out["truncated"][()] = self.ended and not truncated, truncated
        reward = [_number(rewards.get(agent, 0), agent, self.passes_nan) for agent in seats]
        out["action"][:], out["reward"][:] = actions, reward
        shared = spec.team_reward == "shared"
        out["team_reward"][()] = reward[seats[acting[0]]] if shared else sum(reward)
        if self._absent:
            out["metrics"][:] = [self._metric(key) for key in self.reading.metrics]
        return self.record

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
            if (observation := observations.get(agent)) is not None:
                self.observers[seat].write(observation, self._parts[seat], agent)
        for agent in alive:
            if agent not in self.seats:
                raise BreachError(f"{agent} is in its agents, but not in its possible_agents.")
            if (observation := observations.get(agent)) is None:
                raise BreachError(f"the observation of {agent} is missing.")
            seat = self.seats[agent]
            self._out["alive"][seat] = True
            if self.spec.turns and agent != self.env.mover:
                self._out["waiting"][seat] = True
            elif self._legal is not None:
                mask = self.masks.of(seat, observation, infos.get(agent))
                self.movers[seat].write_legal(mask, self._legal[seat], agent)
        if self.spec.turns:
            self._out["waiting"] |= ~self._out["alive"]
        if self.spec.state is not None:
            state = flat_state(self.env.state(), self.reading.image_size)
            self._out["state"][:] = checked(state, self.spec.state.shape, "its state()")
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


def _translators(env: Any, reading: Reading) -> tuple[list[Observer], list[Mover]]:
    agents, kinds = env.possible_agents, (reading.parts, getattr(env, "known_parts", {}))
    return (
        [Observer(env.observation_space(agent), reading.image_size, *kinds) for agent in agents],
        [Mover(env.action_space(agent)) for agent in agents],
    )
