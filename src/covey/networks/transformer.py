"""The recurrent transformer over entities of TransfQMix (Gallici, Martin and Masmitja 2023).

No weight's shape depends on the number of tokens, and there is no positional encoding. So the same
weights serve any number of entities, in any order.
"""

from functools import partial

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from covey import kernels
from covey.maths.averages import Shards
from covey.maths.loops import recurrent_scan
from covey.networks.config import Activation, TransformerConfig
from covey.networks.layers import MLP, Dense
from covey.networks.normaliser import RunningNormaliser

Rows = Float[Array, "*batch entity feature"]
Present = Bool[Array, "*batch entity"]

EMBEDDING_STATISTICS_ROLLOUTS = 100
"""Roughly how many rollouts the embeddings' statistics span. Embeddings drift as they learn."""


class Embedding(eqx.Module):
    """A linear layer that turns each entity's row of features into a token.

    Attributes:
        before: The running statistics that standardise the features, or None.
        dense: The linear layer, which all entities share.
        after: The running statistics that standardise the tokens, or None.
    """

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
        return tokens if self.after is None else self.after(tokens)

    def observe(self, rows: Rows, present: Present, shards: Shards) -> "Embedding":
        """Update the running statistics with the entities that are present."""
        updated = self
        if self.before is not None:
            before = self.before.observe(rows, present, shards)
            updated = eqx.tree_at(lambda embedding: embedding.before, updated, before)
        if self.after is not None:
            tokens = updated._project(rows, present)
            keep = 1 - 1 / EMBEDDING_STATISTICS_ROLLOUTS
            after = self.after.observe(tokens, present, shards, keep)
            updated = eqx.tree_at(lambda embedding: embedding.after, updated, after)
        return updated

    def _project(self, rows: Rows, present: Present) -> Float[Array, "*batch entity width"]:
        if self.before is not None:
            rows = self.before(rows)
        return self.dense(jnp.where(present[..., None], rows, 0))


def linear_attention(
    queries: Float[Array, "row query depth head"],
    keys_values: Float[Array, "row token 2 depth head"],
    present: Bool[Array, "row token"],
) -> Float[Array, "row query depth head"]:
    """Apply attention with weights φ(q)·φ(k), whose cost is linear in the number of tokens.

    φ is the ReLU kernel of Choromanski et al. (2021).
    """
    keys = keys_values[:, :, 0]
    queries = jax.nn.relu(queries) + 1e-3
    keys = jax.nn.relu(keys) + 1e-3
    keys = jnp.where(present[..., None, None], keys, 0)
    values = keys_values[:, :, 1]
    # The axes are r(ow), t(oken), q(uery) and h(ead); d is a key's depth, and e is a value's.
    key_value_sum = jnp.einsum("rtdh,rteh->rdeh", keys, values)
    total_weight = (queries * keys.sum(1, keepdims=True)).sum(2, keepdims=True)
    return jnp.einsum("rqdh,rdeh->rqeh", queries, key_value_sum) / total_weight


class Block(eqx.Module):
    """A transformer block: self-attention, add and norm, a feedforward network, add and norm.

    Attributes:
        query: The projection to queries. It is None after `with_joint_projection`.
        key_value: The projection to keys and values.
        merge: The output projection, which merges the attention heads.
        network: The feedforward network.
        scales: The learned scales of the two layer norms.
        shifts: The learned shifts of the two layer norms.
    """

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
        self.scales = [jnp.ones(width)] * 2
        self.shifts = [jnp.zeros(width)] * 2
        self.config = config

    def __call__(
        self,
        tokens: Float[Array, "row token width"],
        present: Bool[Array, "row token"],
        outputs: int,
    ) -> Float[Array, "row outputs width"]:
        """Return new values for the first `outputs` tokens. The others are only attended to."""
        x = tokens[:, :outputs]
        rows, query_count, width = x.shape
        heads = self.config.heads
        if self.query is None:
            queries, keys_values = jnp.split(self.key_value(tokens), [width], axis=-1)
        else:
            queries = self.query(x)
            keys_values = self.key_value(tokens)
        queries = queries[:, :outputs].reshape(rows, query_count, -1, heads)
        keys_values = keys_values.reshape(*present.shape, 2, -1, heads)

        attend = kernels.attention if self.config.attention == "softmax" else linear_attention
        attended = self.merge(attend(queries, keys_values, present).reshape(x.shape))
        x = kernels.add_norm(x, attended, self.scales[0], self.shifts[0])
        return kernels.add_norm(x, self.network(x), self.scales[1], self.shifts[1])

    def with_joint_projection(self) -> "Block":
        """Return an equivalent block in which `key_value` computes the queries too.

        One matrix product in place of two saves a kernel launch on a GPU.
        """
        joint = jax.tree.map(lambda *parts: jnp.concatenate(parts, -1), self.query, self.key_value)
        return eqx.tree_at(lambda block: (block.query, block.key_value), self, (None, joint))


class Transformer(eqx.Module):
    """Transformer blocks with recurrent tokens, whose outputs become their inputs at the next step.

    Attributes:
        initial: The learned values of the recurrent tokens at the start of an episode.
        blocks: The blocks, in order.
    """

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
        """Run the transformer over a sequence of steps.

        Args:
            recurrent: The recurrent tokens before the first step.
            tokens: Each step's other tokens, such as the embeddings of entities.
            present: Which of `tokens` can be attended to.
            first: Whether each step begins an episode, so that the recurrent tokens are reset.
            read: How many of `tokens`, counted from the first, the caller needs outputs for.

        Returns:
            The recurrent tokens after the last step; and at each step, the outputs for the
            recurrent tokens followed by the outputs for the first `read` of `tokens`.
        """
        recurrent_present = jnp.ones((*first.shape, len(self.initial)), bool)
        present = jnp.concatenate([recurrent_present, present], axis=-1)
        inputs = (tokens, present, first)
        step = partial(Transformer._step, read=read)

        if kernels.implementation() == "gpu" and len(first) > 1:
            blocks = [block.with_joint_projection() for block in self.blocks]
            weights = eqx.tree_at(lambda transformer: transformer.blocks, self, blocks)
            unroll = 1
            return recurrent_scan(step, unroll, weights, recurrent, inputs)

        # Recomputing a step in the backward pass is quicker than storing all its activations.
        @partial(jax.checkpoint, prevent_cse=False)
        def recomputed_step(recurrent: Array, step_inputs: tuple) -> tuple[Array, Array]:
            return step(self, recurrent, step_inputs)

        return jax.lax.scan(recomputed_step, recurrent, inputs)

    def _step(
        self, recurrent: Array, step_inputs: tuple[Array, Array, Array], read: int
    ) -> tuple[Array, Array]:
        tokens, present, is_first = step_inputs
        recurrent_count = len(self.initial)
        recurrent = jnp.where(is_first[:, None, None], self.initial, recurrent)
        tokens = jnp.concatenate([recurrent, tokens], axis=1)
        for block in self.blocks[:-1]:
            tokens = block(tokens, present, outputs=tokens.shape[1])
        # The last block computes only the outputs that are needed.
        tokens = self.blocks[-1](tokens, present, outputs=recurrent_count + read)
        return tokens[:, :recurrent_count], tokens
