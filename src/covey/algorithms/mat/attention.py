"""How tokens read each other: by attention within a step, or by retention over all steps so far.

Each has a parallel form, its call, and a form for one agent after another: `begin` a step, take
`one` agent at a time, and `end` it.
"""

from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from covey.kernels.reference import layer_norm
from covey.networks.layers import Dense

Tokens = Float[Array, "time env agent width"]
Token = Float[Array, "env width"]
Summary = Float[Array, "env head depth depth"]

CHUNK = 32
"""Retention compares about this many tokens with each other. Earlier ones it reads summed up."""


class Moment(NamedTuple):
    """Where steps stand in their episodes."""

    first: Bool[Array, "*batch"]
    age: Int[Array, "*batch"]


class Attention(eqx.Module):
    """Scaled dot-product attention. Nothing outlasts a step."""

    query: Dense
    key_value: Dense
    merge: Dense
    heads: int = eqx.field(static=True)

    def __init__(self, config: Any, key: PRNGKeyArray) -> None:
        keys, width, self.heads = jax.random.split(key, 3), config.width, config.heads
        self.query = Dense(width, width, keys[0])
        self.key_value = Dense(width, 2 * width, keys[1], gain=2**0.5)
        self.merge = Dense(width, width, keys[2], gain=0.1)

    def initial(self, envs: int) -> None:
        return None

    def __call__(
        self, memory: None, x: Tokens, source: Tokens, _: Moment, present: Array | None
    ) -> tuple[None, Tokens]:
        """`x` reads those of `source` that are `present`; or with None, none after itself."""
        agents = x.shape[2]
        seen: Any = np.tri(agents, dtype=bool)
        if present is not None:
            seen = present[..., None, :] | np.eye(agents, dtype=bool)
        return None, self._read(self.query(x), self.key_value(source), seen)

    def begin(self, memory: None, moment: Moment, agents: int) -> Float[Array, "env agent 2*width"]:
        return jnp.zeros((len(moment.first), agents, len(self.key_value.bias)))

    def one(
        self, cache: Array, x: Token, source: Token, _: Moment, agent: Array
    ) -> tuple[Array, Token]:
        cache = cache.at[:, agent].set(self.key_value(source))
        seen = jnp.arange(cache.shape[1])[None] <= agent
        return cache, self._read(self.query(x)[:, None], cache, seen)[:, 0]

    def end(self, cache: Array) -> None:
        return None

    def _read(self, queries: Array, keys_values: Array, seen: Any) -> Array:
        q, k, v = (_by_head(x, self.heads) for x in (queries, *jnp.split(keys_values, 2, -1)))
        scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
        chances = jax.nn.softmax(scores, where=seen[..., None, :, :])
        return self.merge((chances @ v).swapaxes(-2, -3).reshape(queries.shape))


class Retention(eqx.Module):
    """Retention (Sun et al. 2023). Each head has one matrix S, the sum of the whole team's kᵀv,
    which each step first multiplies by κ. A token reads qS."""

    query: Dense
    key_value_gate: list[Dense]
    merge: Dense
    decay: tuple[float, ...] = eqx.field(static=True)

    def __init__(self, config: Any, key: PRNGKeyArray) -> None:
        keys, width = jax.random.split(key, 5), config.width
        self.query, *self.key_value_gate = (Dense(width, width, key) for key in keys[1:])
        self.merge = Dense(width, width, keys[0], gain=0.1)
        self.decay = tuple(
            (config.decay * (1 - np.geomspace(1 / 32, 1 / 512, config.heads))).tolist()
        )

    def initial(self, envs: int) -> Summary:
        depth = len(self.query.bias) // len(self.decay)
        return jnp.zeros((envs, len(self.decay), depth, depth))

    def __call__(
        self, memory: Summary, x: Tokens, source: Tokens, moment: Moment, present: Array | None
    ) -> tuple[Summary, Tokens]:
        """As `Attention`, but every earlier step of the episode is read too."""
        q, k, v, gate = self._project(x, source, moment.age[..., None])
        k = k if present is None else jnp.where(present[..., None], k, 0)
        steps, envs, agents, width = x.shape
        span = max(n for n in range(1, max(CHUNK // agents, 1) + 1) if steps % n == 0)

        def chunked(x: Tokens) -> Float[Array, "chunk env head token depth"]:
            x = x.reshape(-1, span, envs, agents, width).swapaxes(1, 2)
            return _by_head(jax.lax.collapse(x, 2, 4), len(self.decay))

        first = moment.first.reshape(-1, span, envs).swapaxes(1, 2)
        q, k, v = map(chunked, (q, k, v))
        memory, read = retain(memory, q, k, v, first, self.decay, present is None)
        read = layer_norm(read).swapaxes(-2, -3).reshape(-1, envs, span, agents, width)
        return memory, self.merge(jax.nn.swish(gate) * read.swapaxes(1, 2).reshape(x.shape))

    def begin(self, memory: Summary, moment: Moment, agents: int) -> Summary:
        kept = jnp.where(moment.first[:, None], 0, jnp.array(self.decay))
        return kept[..., None, None] * memory

    def one(
        self, memory: Summary, x: Token, source: Token, moment: Moment, _: Array
    ) -> tuple[Summary, Token]:
        *parts, gate = self._project(x, source, moment.age)
        q, k, v = (part.reshape(memory.shape[:3]) for part in parts)
        memory += k[..., None] * v[..., None, :]
        read = layer_norm((q[..., None] * memory).sum(-2))
        return memory, self.merge(jax.nn.swish(gate) * read.reshape(x.shape))

    def end(self, memory: Summary) -> Summary:
        return memory

    def _project(self, x: Array, source: Array, age: Array) -> tuple[Array, ...]:
        """Queries, keys, values and gates, from tokens with a sinusoid of their step added."""
        index = np.arange(width := x.shape[-1])
        clock = jnp.sin(age[..., None] / 1e4 ** (index // 2 * 2 / width) + index % 2 * np.pi / 2)
        k, v, gate = (layer(source + clock) for layer in self.key_value_gate)
        return self.query(x + clock), k * len(self.decay) / width, v, gate


def retain(
    memory: Summary,
    q: Float[Array, "chunk env head token depth"],
    k: Float[Array, "chunk env head token depth"],
    v: Float[Array, "chunk env head token depth"],
    first: Bool[Array, "chunk env step"],
    decay: tuple[float, ...],
    causal: bool,
) -> tuple[Summary, Float[Array, "chunk env head token depth"]]:
    """(Q Kᵀ ⊙ D) V + ξ ⊙ (Q S) in each chunk, where S is the memory that the one before it left.

    A chunk's tokens are the agents of its first step, then those of its second, and so on.
    """
    tokens, rate = q.shape[-2], np.array(decay)[:, None]
    step = np.arange(tokens) // (tokens // first.shape[-1])
    episode = jnp.cumsum(first, -1)[:, :, None, step]
    lag = step[:, None] - step
    seen = np.tri(tokens, dtype=bool) if causal else lag >= 0
    fading = np.float32(seen * rate[..., None] ** np.maximum(lag, 0))
    within = jnp.where(episode[..., None] == episode[..., None, :], fading, 0)
    carried = jnp.where(episode == 0, np.float32(rate ** (step + 1)), 0)
    added = jnp.einsum("...td,...te->...de", within[..., -1, :, None] * k, v)

    def advance(memory: Summary, chunk: tuple[Array, Summary]) -> tuple[Summary, Summary]:
        return chunk[0][..., None, None] * memory + chunk[1], memory

    memory, before = jax.lax.scan(advance, memory, (carried[..., -1], added))
    own = (q @ k.swapaxes(-1, -2) * within) @ v
    return memory, own + carried[..., None] * (q @ before)


def _by_head(x: Float[Array, "*batch token width"], heads: int) -> Array:
    """[*batch, head, token, depth]."""
    return x.reshape(*x.shape[:-1], heads, -1).swapaxes(-2, -3)
