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
from covey.envs.jax_adapter import reset_shapes
from covey.envs.options import Options, Steps, match
from covey.envs.protocol import Env
from covey.envs.suites.jaxmarl_base import jaxmarl, stack_agents, step_without_reset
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
    """The arguments of JaxMARL's class, with the defaults that its baselines use."""

    see_enemy_actions: bool = True
    walls_cause_death: bool = True
    attack_mode: Annotated[Literal["closest", "random"], Word] = "closest"
    enemy_shoots: bool = True
    won_battle_bonus: float = 1.0
    observation_type: Annotated[Literal["unit_list", "conic"], Word] = "unit_list"
    max_steps: Steps = 100


class Smax:
    """A battle whose agents are the allied units. A dead unit can only stop, but is still paid."""

    scene_name = "battle"

    def __init__(self, env: Any) -> None:
        self.env = env
        shapes = reset_shapes(self.reset)
        self.spec = EnvSpec(
            agents=self.env.num_allies,
            observation=Vector(shapes.observation.shape[1]),
            actions=Discrete(shapes.legal.shape[1]),
            state=Vector(shapes.state.size),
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
        observations, state, reward, done, _ = step_without_reset(self.env, key, state, actions)
        allies_alive, enemies_alive = jnp.split(state.state.unit_alive, [self.env.num_allies])
        any_ally = jnp.any(allies_alive)
        any_enemy = jnp.any(enemies_alive)
        fighting = any_ally & any_enemy
        return state, self._observe(observations, state)._replace(
            reward=reward,
            terminated=~fighting,
            truncated=done & fighting,
            metrics={"win_rate": (any_ally & ~any_enemy).astype(jnp.float32)},
        )

    def entity_view(self) -> View:
        """Observe a row per unit. Column 0 is its health, which is 0 if it is dead or unseen."""
        if self.env.observation_type != "unit_list":
            raise InputError("env.options.observation_type: only unit_list has an entity view.")
        allies = self.env.num_allies
        units = allies + self.env.num_enemies
        enemies = tuple(range(allies - 1, units - 1))
        observation = Entities(units, len(self.env.unit_features) + 2, presence=0, targets=enemies)
        state = Entities(units, len(self.env.own_features) + 2, presence=0)
        return View(self, replace(self.spec, observation=observation, state=state), self._as_rows)

    def _as_rows(self, step: Step, state: Any) -> Step:
        """Reshape the flat observations and global state into a row per unit.

        An observation's rows are the other allies, the enemies, and then the observer, whose row is
        padded. Each row gains the columns is-ally and is-self. Each row of the global state gains
        the unit's team and type.
        """
        assert isinstance(step.observation, Array) and step.state is not None
        allies = self.env.num_allies
        units = allies + self.env.num_enemies
        padding = units * len(self.env.unit_features) - step.observation.shape[1]
        rows = jnp.pad(step.observation, ((0, 0), (0, padding))).reshape(allies, units, -1)
        is_self = np.arange(units) == units - 1
        is_ally = (np.arange(units) < allies - 1) | is_self
        flags = np.broadcast_to(np.stack([is_ally, is_self], axis=-1), (allies, units, 2))
        observation = jnp.concatenate([rows, flags], axis=-1)

        features, teams_and_types = jnp.split(step.state, [step.state.size - 2 * units])
        global_state = jnp.concatenate(
            [features.reshape(units, -1), teams_and_types.reshape(2, -1).T], axis=-1
        )
        return step._replace(observation=observation, state=global_state)

    def _observe(self, observations: dict[str, Array], state: Any) -> Step:
        return Step(
            stack_agents(observations, self.env.agents),
            state=observations["world_state"],
            legal=stack_agents(self.env.get_avail_actions(state), self.env.agents).astype(bool),
            alive=state.state.unit_alive[: self.env.num_allies],
        )
