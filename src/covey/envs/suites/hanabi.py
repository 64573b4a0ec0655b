"""JaxMARL's Hanabi."""

from typing import Any

from jaxtyping import Array, Int, PRNGKeyArray
from pydantic import Field

from covey.core.spec import Discrete, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.jax_adapter import reset_shapes
from covey.envs.options import Options, Size
from covey.envs.suites.jaxmarl_base import stack_agents, step_without_reset


class HanabiOptions(Options):
    num_agents: int = Field(2, ge=2, le=5)
    num_colors: int = Field(5, ge=1, le=6)
    hand_size: Size | None = None
    max_info_tokens: Size = 8
    max_life_tokens: Size = 3


class Hanabi:
    """Hanabi, played in turns. A waiting player has one legal action: the last, a no-op."""

    def __init__(self, env: Any) -> None:
        self.env = env
        draws = int(env.deck_size) - env.num_agents * env.hand_size
        if draws < 1:
            raise ValueError("The hands take the whole deck: lower hand_size or raise num_colors.")
        shapes = reset_shapes(self.reset)
        self.spec = EnvSpec(
            agents=env.num_agents,
            observation=Vector(shapes.observation.shape[1]),
            actions=Discrete(shapes.legal.shape[1]),
            # A turn draws a card or spends a token, and each draw regains at most one token.
            # After the last draw, whose token comes too late to count, everyone has one turn.
            horizon=draws + env.max_info_tokens + (draws - 1) + env.num_agents,
            team_reward="shared",
            turns=True,
            watches_turns=True,
        )

    def reset(self, key: PRNGKeyArray) -> tuple[Any, Step]:
        observations, state = self.env.reset(key)
        return state, self._observe(observations, state)

    def step(
        self, key: PRNGKeyArray, state: Any, actions: Int[Array, " agent"]
    ) -> tuple[Any, Step]:
        observations, state, reward, done, _ = step_without_reset(self.env, key, state, actions)
        return state, self._observe(observations, state)._replace(reward=reward, terminated=done)

    def _observe(self, observations: dict[str, Array], state: Any) -> Step:
        legal = stack_agents(self.env.get_legal_moves(state), self.env.agents).astype(bool)
        # When the game ends, the player next in turn may have neither a card nor a token.
        legal = legal.at[:, -1].set(~legal[:, :-1].any(axis=1))
        return Step(stack_agents(observations, self.env.agents), legal=legal)
