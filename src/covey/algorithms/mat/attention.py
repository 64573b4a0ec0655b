"""The two layers that mix the agents' tokens: attention for MAT, and retention for Sable.

Attention reads the tokens of one step. Retention also reads the earlier steps of the episode, so it
has a memory. Each layer has two forms, which give the same results:

- Calling the layer processes all the steps and agents in parallel. Training uses this form, and so
  does the encoder when acting.
- The decoder acts one agent at a time. It calls `begin_step`, then `decode_agent` for each agent,
  and then `end_step`. A cache carries what the earlier agents contributed.

In both forms, the queries come from `tokens`, and the keys and values come from `source`.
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
RetentionState = Float[Array, "env head depth depth"]

CHUNK_TOKENS = 32
"""Roughly how many tokens retention compares pairwise. It reads earlier ones through its state."""


class EpisodePosition(NamedTuple):
    """The position of each step in its episode.

    Attributes:
        first: Whether the step begins an episode.
        age: The number of earlier steps in the episode.
    """

    first: Bool[Array, "*batch"]
    age: Int[Array, "*batch"]


class Attention(eqx.Module):
    """Multi-head scaled dot-product attention among the agents of one step. It has no memory."""

    query: Dense
    key_value: Dense
    merge: Dense
    heads: int = eqx.field(static=True)

    def __init__(self, config: Any, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 3)
        width = config.width
        self.heads = config.heads
        self.query = Dense(width, width, keys[0])
        self.key_value = Dense(width, 2 * width, keys[1], gain=2**0.5)
        self.merge = Dense(width, width, keys[2], gain=0.1)

    def initial(self, envs: int) -> None:
        return None

    def __call__(
        self,
        memory: None,
        tokens: Tokens,
        source: Tokens,
        position: EpisodePosition,
        present: Bool[Array, "time env agent"] | None,
    ) -> tuple[None, Tokens]:
        """Let each agent attend to itself, and to the agents that are `present`.

        If `present` is None, the attention is causal: an agent attends to itself and to the agents
        before it.
        """
        agents = tokens.shape[2]
        visible: Any
        if present is None:
            visible = np.tri(agents, dtype=bool)
        else:
            visible = present[..., None, :] | np.eye(agents, dtype=bool)
        return None, self._attend(self.query(tokens), self.key_value(source), visible)

    def begin_step(
        self, memory: None, position: EpisodePosition, agents: int
    ) -> Float[Array, "env agent 2*width"]:
        """Return an empty cache of keys and values."""
        envs = len(position.first)
        return jnp.zeros((envs, agents, len(self.key_value.bias)))

    def decode_agent(
        self, cache: Array, token: Token, source: Token, position: EpisodePosition, agent: Array
    ) -> tuple[Array, Token]:
        """Add one agent's key and value to the cache, and attend to the agents so far."""
        cache = cache.at[:, agent].set(self.key_value(source))
        visible = jnp.arange(cache.shape[1])[None] <= agent
        attended = self._attend(self.query(token)[:, None], cache, visible)
        return cache, attended[:, 0]

    def end_step(self, cache: Array) -> None:
        return None

    def _attend(self, queries: Array, keys_values: Array, visible: Any) -> Array:
        keys, values = jnp.split(keys_values, 2, axis=-1)
        q = _split_heads(queries, self.heads)
        k = _split_heads(keys, self.heads)
        v = _split_heads(values, self.heads)
        scores = q @ k.swapaxes(-1, -2) / q.shape[-1] ** 0.5
        weights = jax.nn.softmax(scores, where=visible[..., None, :, :])
        attended = (weights @ v).swapaxes(-2, -3).reshape(queries.shape)
        return self.merge(attended)


class Retention(eqx.Module):
    """Multi-scale retention (Sun et al. 2023), over the agents and the steps of an episode.

    Each head has one state matrix S for the whole team. Every step first multiplies S by the head's
    decay κ, and then adds kᵀv for each agent. A token with query q reads qS.
    """

    query: Dense
    key_value_gate: list[Dense]
    merge: Dense
    decay: tuple[float, ...] = eqx.field(static=True)
    step_encoding: bool = eqx.field(static=True)

    def __init__(self, config: Any, key: PRNGKeyArray) -> None:
        merge_key, query_key, *source_keys = jax.random.split(key, 5)
        width = config.width
        self.query = Dense(width, width, query_key)
        self.key_value_gate = [Dense(width, width, source_key) for source_key in source_keys]
        self.merge = Dense(width, width, merge_key, gain=0.1)
        # Each head forgets at a slightly different rate.
        decays = config.decay * (1 - np.geomspace(1 / 32, 1 / 512, config.heads))
        self.decay = tuple(decays.tolist())
        self.step_encoding = config.step_encoding

    @property
    def heads(self) -> int:
        return len(self.decay)

    def initial(self, envs: int) -> RetentionState:
        depth = len(self.query.bias) // self.heads
        return jnp.zeros((envs, self.heads, depth, depth))

    def __call__(
        self,
        memory: RetentionState,
        tokens: Tokens,
        source: Tokens,
        position: EpisodePosition,
        present: Bool[Array, "time env agent"] | None,
    ) -> tuple[RetentionState, Tokens]:
        """Let each agent read the agents that are `present`, at this step and all earlier ones.

        If `present` is None, the retention is causal: within its step, an agent reads only itself
        and the agents before it.
        """
        q, k, v, gate = self._project(tokens, source, position.age[..., None])
        if present is not None:
            k = jnp.where(present[..., None], k, 0)

        # Cut the sequence into equal chunks of at least one step, and about CHUNK_TOKENS tokens.
        steps, envs, agents, width = tokens.shape
        max_chunk_steps = max(CHUNK_TOKENS // agents, 1)
        chunk_steps = max(size for size in range(1, max_chunk_steps + 1) if steps % size == 0)

        def to_chunks(sequence: Tokens) -> Float[Array, "chunk env head token depth"]:
            chunks = sequence.reshape(-1, chunk_steps, envs, agents, width).swapaxes(1, 2)
            return _split_heads(jax.lax.collapse(chunks, 2, 4), self.heads)

        def from_chunks(chunks: Float[Array, "chunk env head token depth"]) -> Tokens:
            chunks = chunks.swapaxes(-2, -3).reshape(-1, envs, chunk_steps, agents, width)
            return chunks.swapaxes(1, 2).reshape(tokens.shape)

        first = position.first.reshape(-1, chunk_steps, envs).swapaxes(1, 2)
        causal = present is None
        memory, retained = retain(
            memory, to_chunks(q), to_chunks(k), to_chunks(v), first, self.decay, causal
        )
        retained = from_chunks(layer_norm(retained))
        return memory, self.merge(jax.nn.swish(gate) * retained)

    def begin_step(
        self, memory: RetentionState, position: EpisodePosition, agents: int
    ) -> RetentionState:
        """Decay the state, or reset it where an episode begins. The state serves as the cache."""
        decay = jnp.where(position.first[:, None], 0, jnp.array(self.decay))
        return decay[..., None, None] * memory

    def decode_agent(
        self,
        cache: RetentionState,
        token: Token,
        source: Token,
        position: EpisodePosition,
        agent: Array,
    ) -> tuple[RetentionState, Token]:
        """Add one agent's kᵀv to the state S, and read qS."""
        q, k, v, gate = self._project(token, source, position.age)
        envs, heads, depth, _ = cache.shape
        q = q.reshape(envs, heads, depth)
        k = k.reshape(envs, heads, depth)
        v = v.reshape(envs, heads, depth)
        cache = cache + k[..., None] * v[..., None, :]
        retained = layer_norm((q[..., None] * cache).sum(-2))
        return cache, self.merge(jax.nn.swish(gate) * retained.reshape(token.shape))

    def end_step(self, cache: RetentionState) -> RetentionState:
        return cache

    def _project(self, tokens: Array, source: Array, age: Array) -> tuple[Array, ...]:
        """Return the queries, keys, values and gates."""
        width = tokens.shape[-1]
        if self.step_encoding:
            encoding = _sinusoid(age, width)
            tokens = tokens + encoding
            source = source + encoding
        k, v, gate = (layer(source) for layer in self.key_value_gate)
        return self.query(tokens), k * self.heads / width, v, gate


def _sinusoid(age: Int[Array, "*batch"], width: int) -> Float[Array, "*batch width"]:
    index = np.arange(width)
    timescale = 1e4 ** (index // 2 * 2 / width)
    phase = index % 2 * np.pi / 2  # This turns every second sine into a cosine.
    return jnp.sin(age[..., None] / timescale + phase)


def retain(
    memory: RetentionState,
    q: Float[Array, "chunk env head token depth"],
    k: Float[Array, "chunk env head token depth"],
    v: Float[Array, "chunk env head token depth"],
    first: Bool[Array, "chunk env step"],
    decay: tuple[float, ...],
    causal: bool,
) -> tuple[RetentionState, Float[Array, "chunk env head token depth"]]:
    """Compute retention chunk by chunk. Return the last state, and the output of every token.

        output = (Q Kᵀ ⊙ D) V + ξ ⊙ (Q S)

    S is the state that the previous chunk left. D holds the decay between each pair of the chunk's
    tokens, and ξ the decay from S to each token. Both are 0 across the start of an episode.

    A chunk's tokens are the agents of its first step, then the agents of its second, and so on.
    """
    tokens = q.shape[-2]
    agents = tokens // first.shape[-1]
    head_decay = np.array(decay)[:, None]
    step = np.arange(tokens) // agents  # This is each token's step within the chunk.
    episodes_begun = jnp.cumsum(first, -1)[:, :, None, step]

    lag = step[:, None] - step
    visible = np.tri(tokens, dtype=bool) if causal else lag >= 0
    decay_by_lag = np.float32(np.where(visible, head_decay[..., None] ** np.maximum(lag, 0), 0))
    same_episode = episodes_begun[..., None] == episodes_begun[..., None, :]
    pair_decay = jnp.where(same_episode, decay_by_lag, 0)  # D
    state_decay = jnp.where(episodes_begun == 0, np.float32(head_decay ** (step + 1)), 0)  # ξ

    # The state after a chunk is the state that the chunk's last token reads.
    state_increment = jnp.einsum("...td,...te->...de", pair_decay[..., -1, :, None] * k, v)

    def next_state(state: Array, chunk: tuple[Array, Array]) -> tuple[Array, Array]:
        chunk_decay, increment = chunk
        return chunk_decay[..., None, None] * state + increment, state

    memory, states_before = jax.lax.scan(
        next_state, memory, (state_decay[..., -1], state_increment)
    )
    within_chunk = (q @ k.swapaxes(-1, -2) * pair_decay) @ v
    from_earlier_chunks = state_decay[..., None] * (q @ states_before)
    return memory, within_chunk + from_earlier_chunks


def _split_heads(
    tokens: Float[Array, "*batch token width"], heads: int
) -> Float[Array, "*batch head token depth"]:
    return tokens.reshape(*tokens.shape[:-1], heads, -1).swapaxes(-2, -3)
