"""`smax:MAP`: JaxMARL's StarCraft-like battles, against its heuristic enemy."""

from typing import Annotated, Any, Literal

import jax.numpy as jnp
from jaxtyping import Array, Int, PRNGKeyArray

from covey.core.settings import Count, Word
from covey.core.spec import Discrete, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.protocol import Env
from covey.envs.suites.jaxmarl_base import jaxmarl, stack
from covey.envs.suites.options import Options, match
from covey.envs.suites.shapes import first_step

_MAPS = jaxmarl.environments.smax.smax_env.MAP_NAME_TO_SCENARIO


def names() -> list[str]:
    return list(_MAPS)


def make(name: str, options: dict[str, Any]) -> Env:
    return Smax(match(name, names(), "env.id"), SmaxOptions.parse(options))


class SmaxOptions(Options):
    """JaxMARL's own arguments, set as in its baselines."""

    see_enemy_actions: bool = True
    walls_cause_death: bool = True
    attack_mode: Annotated[Literal["closest", "random"], Word] = "closest"
    enemy_shoots: bool = True
    won_battle_bonus: float = 1.0
    observation_type: Annotated[Literal["unit_list", "conic"], Word] = "unit_list"
    max_steps: Count = 100


class Smax:
    """The agents are the allied units. A dead one may only stop, and still shares the reward."""

    def __init__(self, name: str, options: SmaxOptions) -> None:
        self.env = jaxmarl.make("HeuristicEnemySMAX", scenario=_MAPS[name], **options.model_dump())
        first = first_step(self.reset)
        self.spec = EnvSpec(
            agents=self.env.num_allies,
            observation=Vector(first.observation.shape[1]),
            actions=Discrete(first.legal.shape[1]),
            state=Vector(first.state.size),
            # JaxMARL compares its counter with the limit before it counts the step.
            horizon=options.max_steps + 1,
            team_reward="shared",
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observations, state = self.env.reset(key)
        return state, self._observe(observations, state)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Int[Array, " agent"]
    ) -> tuple[Any, Step]:
        observations, state, rewards, done, _ = self.env.step_env(
            key, state, dict(zip(self.env.agents, actions, strict=True))
        )
        allies, enemies = map(jnp.any, jnp.split(state.state.unit_alive, [self.env.num_allies]))
        fighting = allies & enemies
        return state, self._observe(observations, state)._replace(
            reward=stack(rewards, self.env.agents),
            terminated=~fighting,
            truncated=done["__all__"] & fighting,
            metrics={"win_rate": (allies & ~enemies).astype(jnp.float32)},
        )

    def _observe(self, observations: dict[str, Array], state: Any) -> Step:
        return Step(
            stack(observations, self.env.agents),
            state=observations["world_state"],
            legal=stack(self.env.get_avail_actions(state), self.env.agents).astype(bool),
            alive=state.state.unit_alive[: self.env.num_allies],
        )
