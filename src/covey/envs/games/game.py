"""What the games share: settings for each seat, noisy payoffs, and the reward's metrics."""

import math
from typing import Annotated, Any, ClassVar, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray, Shaped
from pydantic import Field, ValidationError, WrapValidator

from covey.core.settings import Count, NonNegative, Number, Word
from covey.envs.options import Options
from covey.envs.wrappers import Seats

BEST_OF_THREE = 1.5 / math.sqrt(math.pi)  # The mean of the largest of three standard normals.

GameMetrics = dict[str, Shaped[Array, ""]]


def for_each_seat(wanted: str) -> WrapValidator:
    """Accept a pair, or one value for both seats."""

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
    """A game is its own options. Each setting in `per_seat` has a NAME_choices to be drawn from."""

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
        """Each per-seat setting's value in each seat: NaN where every episode draws it anew."""
        return {
            name: tuple(math.nan if x == "random" else float(x) for x in getattr(self, name))
            for name in self.per_seat
        }

    def _settle(
        self, name: str, seats: Seats | None, chance: Float[Array, " agent"]
    ) -> Float[Array, " agent"]:
        """A setting for one episode: from `seats` or else the options, and drawn where NaN."""
        given = jnp.asarray((self.seats | dict(seats or {}))[name], jnp.float32)
        choices = jnp.array(getattr(self, f"{name}_choices"), jnp.float32)
        return jnp.where(jnp.isnan(given), choices[below(len(choices), chance)], given)

    def _payoffs(
        self,
        means: Float[ArrayLike, " prize"],
        noise: Float[Array, "agent prize"],
        chance: Float[Array, "3 prize"],
    ) -> tuple[Float[Array, " prize"], Float[Array, "agent prize"]]:
        """The true payoffs, and each agent's view of them."""
        errors = normal(chance)
        payoffs = jnp.asarray(means) + self.spread * errors[0]
        return payoffs, payoffs + noise * errors[1:]

    def _logged(self, metrics: GameMetrics) -> GameMetrics:
        return metrics if self.metrics == "all" else {k: metrics[k] for k in self.main_metrics}


def chances(key: PRNGKeyArray, *shapes: tuple[int, ...]) -> list[Float[Array, "..."]]:
    """Uniform numbers in each shape. They are one draw, as each draw has a large fixed cost."""
    ends = np.cumsum([math.prod(shape) for shape in shapes])
    parts = jnp.split(jax.random.uniform(key, (ends[-1],)), ends[:-1])
    return [part.reshape(shape) for part, shape in zip(parts, shapes, strict=True)]


def below(count: Any, chance: Float[Array, "*batch"]) -> Int[Array, "*batch"]:
    """Uniform numbers as whole ones from 0 to `count` − 1."""
    return (chance * count).astype(int)


def normal(chance: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Uniform numbers as standard normal ones."""
    return math.sqrt(2) * jax.lax.erf_inv(2 * chance - (1 - 2.0**-23))


def ranks(values: Float[Array, "*batch item"]) -> Int[Array, "*batch item"]:
    """0 for the largest value, 1 for the next, and so on. Of equals, the earlier comes first."""
    own, other = values[..., :, None], values[..., None, :]
    return jnp.where(np.tri(values.shape[-1], k=-1, dtype=bool), other >= own, other > own).sum(-1)


def observation(*parts: Shaped[ArrayLike, "..."]) -> Float[Array, "agent slot"]:
    """Join parts of shape [agent, slot], or of shape [slot] or [] if both agents see the same."""
    rows = [jnp.atleast_2d(jnp.asarray(part, jnp.float32)) for part in parts]
    return jnp.concatenate([jnp.broadcast_to(row, (2, row.shape[1])) for row in rows], axis=1)


def each_agent(pattern: str, values: Shaped[Array, " agent"]) -> GameMetrics:
    """A metric for each agent. Their names count from 1, as in the games' original code."""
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
    """The share of `benchmark` that was not earned; with a benchmark of 0, the plain shortfall."""
    return (benchmark - earned) / (benchmark or 1)
