"""A recurrent transformer over entities (Gallici, Martin and Masmitja 2023).

No weight's shape depends on the number of tokens, and their order means nothing.
"""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey import kernels
from covey.maths.averages import Shards
from covey.maths.loops import recur
from covey.networks.config import Activation, TransformerConfig
from covey.networks.layers import MLP, Dense
from covey.networks.normaliser import RunningNormaliser

Rows = Float[Array, "*batch entity feature"]
Present = Bool[Array, "*batch entity"]

EMBEDDING_MEMORY = 100
"""Embeddings move as they are learned, so their statistics span only about this many rollouts."""


class Embedding(eqx.Module):
    """One linear map for all rows, between two optional standardisations."""

    before: RunningNormaliser | None
    dense: Dense
    after: RunningNormaliser | None

    def __init__(
        self,
        config: TransformerConfig,
        features: int,
        width: int,
        key: PRNGKeyArray,
        *,
        standardise: bool,
    ) -> None:
        self.before = RunningNormaliser.identity(features) if standardise else None
        activation: Activation | None = "relu" if config.embedding_relu else None
        self.dense = Dense(features, width, key, activation=activation)
        self.after = RunningNormaliser.identity(width) if config.standardise_embeddings else None

    def __call__(self, rows: Rows, present: Present) -> Float[Array, "*batch entity width"]:
        tokens = self._project(rows, present)
        return self.after(tokens) if self.after else tokens

    def observe(self, rows: Rows, present: Present, shards: Shards) -> "Embedding":
        """Update the statistics with the entities that are present."""
        before = self.before and self.before.observe(rows, present, shards)
        updated = eqx.tree_at(lambda e: e.before, self, before) if before else self
        if self.after is None:
            return updated
        tokens, keep = updated._project(rows, present), 1 - 1 / EMBEDDING_MEMORY
        after = self.after.observe(tokens, present, shards, keep)
        return eqx.tree_at(lambda e: e.after, updated, after)

    def _project(self, rows: Rows, present: Present) -> Float[Array, "*batch entity width"]:
        rows = self.before(rows) if self.before else rows
        return self.dense(jnp.where(present[..., None], rows, 0))


def linear_attention(
    queries: Float[Array, "row query depth head"],
    keys_values: Float[Array, "row token 2 depth head"],
    present: Bool[Array, "row token"],
) -> Float[Array, "row query depth head"]:
    """Attention with weights φ(q)·φ(k), where φ is the ReLU kernel of Choromanski et al. (2021)."""
    queries, keys = (jax.nn.relu(x) + 1e-3 for x in (queries, keys_values[:, :, 0]))
    keys = jnp.where(present[..., None, None], keys, 0)
    summary = jnp.einsum("rtdh,rteh->rdeh", keys, keys_values[:, :, 1])
    total = (queries * keys.sum(1, keepdims=True)).sum(2, keepdims=True)
    return jnp.einsum("rqdh,rdeh->rqeh", queries, summary) / total


class Block(eqx.Module):
    """Self-attention, add, layer norm; a two-layer network, add, layer norm."""

    query: Dense | None
    key_value: Dense
    merge: Dense
    network: MLP
    scales: list[Float[Array, " width"]]
    shifts: list[Float[Array, " width"]]
    config: TransformerConfig = eqx.field(static=True)

    def __init__(self, config: TransformerConfig, width: int, key: PRNGKeyArray) -> None:
        keys = jax.random.split(key, 4)
        self.query = Dense(width, width, keys[0])
        self.key_value = Dense(width, 2 * width, keys[1], gain=2**0.5)
        self.merge = Dense(width, width, keys[2])
        self.network = MLP(width, [config.inner_width], keys[3], outputs=width)
        self.scales, self.shifts = [jnp.ones(width)] * 2, [jnp.zeros(width)] * 2
        self.config = config

    def __call__(
        self, tokens: Float[Array, "row token width"], present: Bool[Array, "row token"], read: int
    ) -> Float[Array, "row read width"]:
        """The outputs of the first `read` tokens. The others are only attended to."""
        x, heads = tokens[:, :read], self.config.heads
        attend = kernels.attention if self.config.attention == "softmax" else linear_attention
        if self.query is None:
            queries, keys_values = jnp.split(self.key_value(tokens), [x.shape[-1]], axis=-1)
        else:
            queries, keys_values = self.query(x), self.key_value(tokens)
        queries = queries[:, :read].reshape(*x.shape[:2], -1, heads)
        keys_values = keys_values.reshape(*present.shape, 2, -1, heads)
        attended = self.merge(attend(queries, keys_values, present).reshape(x.shape))
        x = kernels.add_norm(x, attended, self.scales[0], self.shifts[0])
        return kernels.add_norm(x, self.network(x), self.scales[1], self.shifts[1])

    def joined(self) -> "Block":
        """The same block, with one product for its queries, keys and values."""
        both = jax.tree.map(lambda *x: jnp.concatenate(x, -1), self.query, self.key_value)
        return eqx.tree_at(lambda block: (block.query, block.key_value), self, (None, both))


class Transformer(eqx.Module):
    """Blocks, and some recurrent tokens: the outputs of those are their inputs at the next step."""

    initial: Float[Array, "recurrent width"]
    blocks: list[Block]

    def __init__(
        self, config: TransformerConfig, width: int, recurrent: int, key: PRNGKeyArray
    ) -> None:
        initial_key, *keys = jax.random.split(key, config.blocks + 1)
        self.initial = jax.random.uniform(initial_key, (recurrent, width), minval=-1, maxval=1)
        self.blocks = [Block(config, width, block_key) for block_key in keys]

    def __call__(
        self,
        recurrent: Float[Array, "row recurrent width"],
        tokens: Float[Array, "time row token width"],
        present: Bool[Array, "time row token"],
        first: Bool[Array, "time row"],
        read: int,
    ) -> tuple[Float[Array, "row recurrent width"], Float[Array, "time row recurrent+read width"]]:
        """The last recurrent tokens, and each step's outputs for them and `read` more tokens."""
        count = len(self.initial)
        present = jnp.concatenate([jnp.ones((*first.shape, count), bool), present], axis=-1)
        step, steps = partial(Transformer._step, read=read), (tokens, present, first)
        if kernels.implementation() == "gpu" and len(first) > 1:
            joined = eqx.tree_at(
                lambda x: x.blocks, self, [block.joined() for block in self.blocks]
            )
            return recur(step, 1, joined, recurrent, steps)
        # Computing a step again for its gradient is quicker than storing all its activations.
        again = jax.checkpoint(lambda *now: step(self, *now), prevent_cse=False)
        return jax.lax.scan(again, recurrent, steps)

    def _step(
        self, recurrent: Array, now: tuple[Array, Array, Array], read: int
    ) -> tuple[Array, Array]:
        (x, present, restart), count = now, len(self.initial)
        x = jnp.concatenate([jnp.where(restart[:, None, None], self.initial, recurrent), x], 1)
        for block in self.blocks:
            x = block(x, present, count + read if block is self.blocks[-1] else x.shape[1])
        return x[:, :count], x
