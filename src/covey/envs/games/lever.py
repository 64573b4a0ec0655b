"""The noisy lever game: both must pull the same lever, but each sees its own noisy payoffs."""

from typing import Annotated, Any, ClassVar, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from pydantic import Field

from covey.core.settings import NonNegative
from covey.core.spec import Discrete, EnvSpec, Vector
from covey.core.step import Step
from covey.envs.games import game
from covey.envs.games.game import Game, GameMetrics, Real, SeatLevels
from covey.envs.options import Steps
from covey.envs.wrappers import Seats
from covey.maths.choice import pick


class LeverState(NamedTuple):
    """One episode.

    Attributes:
        views: The payoffs as each agent sees them, in the levers' true order.
        levers: The true lever that each action pulls.
        partner_noise: What each agent is told of the other's noise.
    """

    payoffs: Float[Array, " lever"]
    views: Float[Array, "agent lever"]
    levers: Int[Array, "agent action"]
    noise: Float[Array, " agent"]
    partner_noise: Float[Array, " agent"]
    time: Int[Array, ""]
    total: Float[Array, ""]


class Lever(Game):
    """`docs/games.md` gives the rules, the options and the observation's slots."""

    main_metrics = ("non_coord",)
    crossplay_options: ClassVar[dict[str, Any]] = {"other_play": False}
    """Strangers meet with the true labels, so that conventions which rest on labels show."""

    horizon: Steps = 1
    means: Annotated[tuple[Real, ...], Field(min_length=2)] = (5.0, 5.0, 5.0)
    miss_reward: Real = -2.0
    noise: SeatLevels = (0.0, 0.0)
    noise_error: NonNegative = 0.0
    other_play: bool = False
    show_reward: bool = False
    show_partner: bool = True
    show_prior: bool = True
    show_noise: bool = True

    @property
    def spec(self) -> EnvSpec:
        return EnvSpec(
            agents=2,
            observation=Vector(2 * len(self.means) + 5),
            actions=Discrete(len(self.means)),
            horizon=self.horizon,
            team_reward="shared",
        )

    def reset(self, key: PRNGKeyArray, seats: Seats | None = None) -> tuple[LeverState, Step]:
        count = len(self.means)
        level, error, value, order = game.chances(key, (2,), (2,), (3, count), (2, count))
        noise = self._settle("noise", seats, level)
        payoffs, views = self._payoffs(np.array(self.means), noise[:, None], value)
        levers = game.ranks(order) if self.other_play else jnp.tile(jnp.arange(count), (2, 1))
        told = noise[::-1] + self.noise_error * game.normal(error)
        state = LeverState(payoffs, views, levers, noise, told, jnp.int32(0), jnp.float32(0))
        return state, Step(self._observe(state, jnp.float32(self.miss_reward), jnp.full(2, -1)))

    def step(
        self, key: PRNGKeyArray, state: LeverState, actions: Int[Array, " agent"]
    ) -> tuple[LeverState, Step]:
        pulled = pick(state.levers, actions)
        reward = jnp.where(pulled[0] == pulled[1], pick(state.payoffs, pulled[0]), self.miss_reward)
        state = state._replace(time=state.time + 1, total=state.total + reward)
        to_follow = ((state.levers == pulled[::-1, None]) * np.arange(len(self.means))).sum(1)
        return state, Step(
            self._observe(state, reward, to_follow),
            reward=reward,
            terminated=state.time >= self.horizon,
            metrics=self._logged(self._measure(state, pulled, reward)),
        )

    def _observe(
        self, state: LeverState, reward: Array, to_follow: Int[Array, " agent"]
    ) -> Float[Array, "agent slot"]:
        return game.observation(
            pick(state.views[:, None], state.levers),
            self.show_reward * reward,
            self.show_partner * to_follow[:, None],
            self.show_prior * pick(jnp.array(self.means), state.levers),
            self.show_prior * self.spread,
            self.show_noise * jnp.stack([state.noise, state.partner_noise], axis=1),
        )

    def _measure(
        self, state: LeverState, pulled: Int[Array, " agent"], reward: Array
    ) -> GameMetrics:
        benchmark = self.horizon * (self.means[0] + self.spread * game.BEST_OF_THREE)
        metrics = {
            **game.reward_metrics(reward, state.total, state.payoffs),
            **game.each_agent("true_action{}", pulled),
            "regret": game.regret(state.total, benchmark),
            "non_coord": pulled[0] != pulled[1],
        }
        last = len(self.means) - 1
        true, seen = pick(game.ranks(state.payoffs), pulled), pick(game.ranks(state.views), pulled)
        for name, low, high in (("best", 0, 0), ("middle", 1, last - 1), ("worst", last, last)):
            was, seemed = ((rank >= low) & (rank <= high) for rank in (true, seen))
            metrics |= game.each_agent(f"agent_{{}}_{name}", was) | {f"both_{name}": was.all()}
            metrics |= game.each_agent(f"agent_{{}}_{name}_seen", seemed)
        return metrics


def make(**options: Any) -> Lever:
    return Lever.parse(options)
