"""`smax:MAP`: JaxMARL's StarCraft-like battles, against its heuristic enemy."""

from dataclasses import replace
from typing import Annotated, Any, Literal

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.errors import InputError
from covey.core.settings import Word
from covey.core.spec import Discrete, Entities, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.jax_adapter import first_step
from covey.envs.options import Options, Steps, match
from covey.envs.protocol import Env
from covey.envs.suites.jaxmarl_base import advance, jaxmarl, stack
from covey.envs.wrappers import View

_SMAX = jaxmarl.environments.smax
_MAPS = _SMAX.smax_env.MAP_NAME_TO_SCENARIO


def names() -> list[str]:
    return list(_MAPS)


def make(name: str, options: dict[str, Any]) -> Env:
    scenario = _MAPS[match(name, names(), "env.id")]
    arguments = SmaxOptions.parse(options).model_dump()
    return Smax(_SMAX.HeuristicEnemySMAX(scenario=scenario, **arguments))


class SmaxOptions(Options):
    """JaxMARL's own arguments, set as in its baselines."""

    see_enemy_actions: bool = True
    walls_cause_death: bool = True
    attack_mode: Annotated[Literal["closest", "random"], Word] = "closest"
    enemy_shoots: bool = True
    won_battle_bonus: float = 1.0
    observation_type: Annotated[Literal["unit_list", "conic"], Word] = "unit_list"
    max_steps: Steps = 100


class Smax:
    """The agents are the allied units. A dead one may only stop, and still shares the reward."""

    def __init__(self, env: Any) -> None:
        self.env = env
        first = first_step(self.reset)
        self.spec = EnvSpec(
            agents=self.env.num_allies,
            observation=Vector(first.observation.shape[1]),
            actions=Discrete(first.legal.shape[1]),
            state=Vector(first.state.size),
            # JaxMARL compares its counter with the limit before it counts the step.
            horizon=env.max_steps + 1,
            team_reward="shared",
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observations, state = self.env.reset(key)
        return state, self._observe(observations, state)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Int[Array, " agent"]
    ) -> tuple[Any, Step]:
        observations, state, reward, done, _ = advance(self.env, key, state, actions)
        allies, enemies = map(jnp.any, jnp.split(state.state.unit_alive, [self.env.num_allies]))
        fighting = allies & enemies
        return state, self._observe(observations, state)._replace(
            reward=reward,
            terminated=~fighting,
            truncated=done & fighting,
            metrics={"win_rate": (allies & ~enemies).astype(jnp.float32)},
        )

    def entity_view(self) -> View:
        """A row for each unit, whose first column, its health, is 0 if it is dead or unseen."""
        if self.env.observation_type != "unit_list":
            raise InputError("env.options.observation_type: only unit_list has an entity view.")
        allies, units = self.env.num_allies, self.env.num_allies + self.env.num_enemies
        enemies = tuple(range(allies - 1, units - 1))
        observation = Entities(units, len(self.env.unit_features) + 2, presence=0, targets=enemies)
        state = Entities(units, len(self.env.own_features) + 2, presence=0)
        return View(self, replace(self.spec, observation=observation, state=state), self._as_rows)

    def _as_rows(self, step: Step, state: Any) -> Step:
        """Observed: other allies, enemies, then the observer (padded); with is-ally and is-self."""
        assert isinstance(step.observation, Array) and step.state is not None
        allies, units = self.env.num_allies, self.env.num_allies + self.env.num_enemies
        padding = units * len(self.env.unit_features) - step.observation.shape[1]
        seen = jnp.pad(step.observation, ((0, 0), (0, padding))).reshape(allies, units, -1)
        is_self = np.arange(units) == units - 1
        flags = np.stack([(np.arange(units) < allies - 1) | is_self, is_self], axis=-1)
        seen = jnp.concatenate([seen, np.broadcast_to(flags, (allies, units, 2))], axis=-1)
        own, teams_and_types = jnp.split(step.state, [step.state.size - 2 * units])
        rows = jnp.concatenate([own.reshape(units, -1), teams_and_types.reshape(2, -1).T], axis=-1)
        return step._replace(observation=seen, state=rows)

    def _observe(self, observations: dict[str, Array], state: Any) -> Step:
        return Step(
            stack(observations, self.env.agents),
            state=observations["world_state"],
            legal=stack(self.env.get_avail_actions(state), self.env.agents).astype(bool),
            alive=state.state.unit_alive[: self.env.num_allies],
        )
