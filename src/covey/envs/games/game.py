"""What the coordination games share: per-seat settings, noisy payoffs and reward metrics.

Each call for random numbers has a large fixed cost. So a reset draws all its uniform numbers at
once, with `draw_uniforms`, and then transforms them into integers or normal numbers.
"""

import math
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped
from pydantic import Field, ValidationError, WrapValidator

from covey.core.settings import Count, NonNegative, Number, Word
from covey.envs.options import Options
from covey.envs.wrappers import SeatSettings

BEST_OF_THREE = 1.5 / math.sqrt(math.pi)  # This is the mean maximum of three standard normals.

GameMetrics = dict[str, Shaped[Array, ""]]


def for_each_seat(wanted: str) -> WrapValidator:
    """Return a validator that accepts a value for each of the two seats, or one value for both."""

    def check(value: Any, validate: Any) -> Any:
        try:
            return validate(value if isinstance(value, list | tuple) else (value, value))
        except ValidationError:
            raise ValueError(f"should be {wanted}, or a pair of these") from None

    return WrapValidator(check)


Real = Annotated[float, Number]
_Random = Annotated[Literal["random"], Word]
SeatLevels = Annotated[
    tuple[NonNegative | _Random, NonNegative | _Random],
    for_each_seat("a number of 0 or more, the word random"),
]
SeatCounts = Annotated[
    tuple[Count | _Random, Count | _Random],
    for_each_seat("a whole number of 1 or more, the word random"),
]
Counts = Annotated[tuple[Count, ...], Field(min_length=1)]


class Game(Options):
    """The base of the coordination games. A game's fields are its options, under `env.options`.

    Attributes:
        per_seat: The options with a value per seat. The value "random" draws from `NAME_choices`.
        main_metrics: The only metrics that are logged if the option `metrics` is "main".
        spread: The standard deviation of the true payoffs around their means.
        noise: The standard deviation of the error with which each agent sees the payoffs.
    """

    per_seat: ClassVar[tuple[str, ...]] = ("noise",)
    main_metrics: ClassVar[tuple[str, ...]]

    spread: NonNegative = 2.0
    noise: SeatLevels = (2.0, 2.0)
    noise_choices: Annotated[tuple[NonNegative, ...], Field(min_length=1)] = (
        0, 0.5, 1, 2, 3, 4, 5, 10,
    )  # fmt: skip
    metrics: Annotated[Literal["all", "main"], Word] = "all"

    @property
    def seats(self) -> dict[str, tuple[float, ...]]:
        """The value of each per-seat setting in each seat, with NaN where it is drawn at random."""
        return {
            name: tuple(
                math.nan if isinstance(value, str) else 1.0 * value for value in getattr(self, name)
            )
            for name in self.per_seat
        }

    def _seat_setting(
        self, name: str, seats: SeatSettings | None, uniform: Float[Array, " agent"]
    ) -> Float[Array, " agent"]:
        """Return a setting for one episode, from `seats` or else the options. NaNs are drawn."""
        settings = self.seats | dict(seats or {})
        values = jnp.asarray(settings[name], jnp.float32)
        choices = jnp.array(getattr(self, f"{name}_choices"), jnp.float32)
        is_random = jnp.isnan(values)
        return jnp.where(is_random, choices[uniform_to_index(len(choices), uniform)], values)

    def _draw_payoffs(
        self,
        means: Float[ArrayLike, " prize"],
        noise: Float[Array, "agent prize"],
        uniform: Float[Array, "3 prize"],
    ) -> tuple[Float[Array, " prize"], Float[Array, "agent prize"]]:
        """Return the true payoffs, and each agent's noisy view of them."""
        errors = uniform_to_normal(uniform)
        payoffs = jnp.asarray(means) + self.spread * errors[0]
        return payoffs, payoffs + noise * errors[1:]

    def _select_metrics(self, metrics: GameMetrics) -> GameMetrics:
        if self.metrics == "all":
            return metrics
        return {name: metrics[name] for name in self.main_metrics}


def draw_uniforms(key: PRNGKeyArray, *shapes: tuple[int, ...]) -> list[Float[Array, "..."]]:
    """Return an array of uniform numbers in [0, 1) for each shape, all from a single draw."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = jnp.split(jax.random.uniform(key, (ends[-1],)), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def uniform_to_index(count: Any, uniform: Float[Array, "*batch"]) -> Int[Array, "*batch"]:
    """Turn uniform numbers in [0, 1) into uniform integers from 0 to `count` − 1."""
    return (uniform * count).astype(int)


def uniform_to_normal(uniform: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Turn uniform numbers in [0, 1) into standard normal ones. The offset keeps 0 finite."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * uniform - (1 - 2.0**-23))


def ranks(values: Float[Array, "*batch item"]) -> Int[Array, "*batch item"]:
    """Return 0 for the largest value, 1 for the next, and so on. The earlier item wins a tie."""
    item = values[..., :, None]
    rival = values[..., None, :]
    rival_is_earlier = np.tri(values.shape[-1], k=-1, dtype=bool)
    return jnp.where(rival_is_earlier, rival >= item, rival > item).sum(-1)


def observation(*parts: Shaped[ArrayLike, "..."]) -> Float[Array, "agent slot"]:
    """Join parts of shape [agent, slot], or of shape [slot] or [] if both agents see the same."""
    rows = [jnp.atleast_2d(jnp.asarray(part, jnp.float32)) for part in parts]
    return jnp.concatenate([jnp.broadcast_to(row, (2, row.shape[1])) for row in rows], axis=1)


def per_agent_metrics(pattern: str, values: Shaped[Array, " agent"]) -> GameMetrics:
    """Return a metric for each agent. The names count from 1, as in the games' original code."""
    return {pattern.format(seat + 1): values[seat] for seat in range(2)}


def reward_metrics(reward: Array, total: Array, payoffs: Float[Array, " prize"]) -> GameMetrics:
    best = payoffs.max()
    return {
        "reward": reward,
        "total_reward": total,
        "max_reward": best,
        "reward_delta": best - reward,
    }


def regret(earned: Float[Array, ""], benchmark: float) -> Float[Array, ""]:
    """Return the share of `benchmark` that was not earned, or the shortfall if `benchmark` is 0."""
    return (benchmark - earned) / (benchmark + (benchmark == 0))
