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
from covey.envs.other_play import Symmetries, shuffle_equals
from covey.envs.wrappers import SeatSettings
from covey.maths.choice import pick


class LeverState(NamedTuple):
    """The state of one episode.

    Attributes:
        views: The payoffs as each agent sees them, in the levers' true order.
        levers: The true lever that each action pulls. With `other_play`, the order is shuffled.
        partner_noise: Each agent's estimate of its partner's noise.
        total: The return so far.
    """

    payoffs: Float[Array, " lever"]
    views: Float[Array, "agent lever"]
    levers: Int[Array, "agent action"]
    noise: Float[Array, " agent"]
    partner_noise: Float[Array, " agent"]
    time: Int[Array, ""]
    total: Float[Array, ""]


class Lever(Game):
    """Two agents each pull a lever. They earn its payoff if they agree, and else `miss_reward`.

    `docs/games.md` gives the options and the observation's slots.
    """

    scene_name: ClassVar[str] = "lever"
    main_metrics = ("non_coord",)
    crossplay_options: ClassVar[dict[str, Any]] = {"other_play": False}
    """Cross-play does not shuffle the levers, so that it exposes conventions based on labels."""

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

    @property
    def symmetries(self) -> Symmetries:
        """Levers with equal means can change places. A symmetry holds each action's true lever."""
        count = len(self.means)

        def observation(levers: Int[Array, " action"], true: Float[Array, " slot"]) -> Array:
            partner_lever = true[count + 1]
            is_shown = jnp.logical_and(self.show_partner, partner_lever >= 0)
            partner_action = jnp.where(is_shown, (levers == partner_lever).argmax(), partner_lever)
            seen = true.at[count + 1].set(partner_action)
            for slots in (np.s_[:count], np.s_[count + 2 : 2 * count + 2]):  # Payoffs, then priors.
                seen = seen.at[slots].set(pick(true[slots], levers))
            return seen

        return Symmetries(lambda key: shuffle_equals(key, self.means), observation, action=pick)

    def reset(
        self, key: PRNGKeyArray, seats: SeatSettings | None = None
    ) -> tuple[LeverState, Step]:
        count = len(self.means)
        noise_draw, error_draw, payoff_draw, order_draw = game.draw_uniforms(
            key, (2,), (2,), (3, count), (2, count)
        )
        noise = self._seat_setting("noise", seats, noise_draw)
        payoffs, views = self._draw_payoffs(jnp.array(self.means), noise[:, None], payoff_draw)
        # The ranks of uniform numbers are a random permutation.
        levers = game.ranks(order_draw) if self.other_play else jnp.tile(jnp.arange(count), (2, 1))
        state = LeverState(
            payoffs=payoffs,
            views=views,
            levers=levers,
            noise=noise,
            partner_noise=noise[::-1] + self.noise_error * game.uniform_to_normal(error_draw),
            time=jnp.int32(0),
            total=jnp.float32(0),
        )
        return state, Step(self._observe(state, jnp.float32(self.miss_reward), jnp.full(2, -1)))

    def step(
        self, key: PRNGKeyArray, state: LeverState, actions: Int[Array, " agent"]
    ) -> tuple[LeverState, Step]:
        pulled = pick(state.levers, actions)
        reward = jnp.where(pulled[0] == pulled[1], pick(state.payoffs, pulled[0]), self.miss_reward)
        state = state._replace(time=state.time + 1, total=state.total + reward)
        # Find the action by which each agent would pull the lever that its partner just pulled.
        pulls_partner_lever = state.levers == pulled[::-1, None]
        partner_lever_action = (pulls_partner_lever * np.arange(len(self.means))).sum(1)
        return state, Step(
            self._observe(state, reward, partner_lever_action),
            reward=reward,
            terminated=state.time >= self.horizon,
            metrics=self._select_metrics(self._metrics(state, pulled, reward)),
        )

    def _observe(
        self, state: LeverState, reward: Array, partner_lever_action: Int[Array, " agent"]
    ) -> Float[Array, "agent slot"]:
        """Return the observations. Each `show_*` option is a mask: a hidden field reads 0."""
        return game.observation(
            pick(state.views[:, None], state.levers),
            self.show_reward * reward,
            self.show_partner * partner_lever_action[:, None],
            self.show_prior * pick(jnp.array(self.means), state.levers),
            self.show_prior * self.spread,
            self.show_noise * jnp.stack([state.noise, state.partner_noise], axis=1),
        )

    def _metrics(
        self, state: LeverState, pulled: Int[Array, " agent"], reward: Array
    ) -> GameMetrics:
        benchmark = self.horizon * (self.means[0] + self.spread * game.BEST_OF_THREE)
        metrics = {
            **game.reward_metrics(reward, state.total, state.payoffs),
            **game.per_agent_metrics("true_action{}", pulled),
            "regret": game.regret(state.total, benchmark),
            "non_coord": pulled[0] != pulled[1],
        }
        last = len(self.means) - 1
        true_rank = pick(game.ranks(state.payoffs), pulled)
        seen_rank = pick(game.ranks(state.views), pulled)
        for name, low, high in (("best", 0, 0), ("middle", 1, last - 1), ("worst", last, last)):
            truly_in_range = (true_rank >= low) & (true_rank <= high)
            seen_in_range = (seen_rank >= low) & (seen_rank <= high)
            metrics |= game.per_agent_metrics(f"agent_{{}}_{name}", truly_in_range)
            metrics[f"both_{name}"] = truly_in_range.all()
            metrics |= game.per_agent_metrics(f"agent_{{}}_{name}_seen", seen_in_range)
        return metrics


def make(**options: Any) -> Lever:
    return Lever.parse(options)
