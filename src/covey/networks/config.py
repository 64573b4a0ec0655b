"""The settings of the networks."""

from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from covey.core.errors import InputError
from covey.core.settings import (
    Count,
    Positive,
    Repeats,
    Settings,
    Word,
    built_in_or_factory,
    unless,
)

DEEPEST = 256
"""The most layers. Each is written out in the program, which takes time to compile."""


def _not_too_deep(widths: tuple[int, ...]) -> tuple[int, ...]:
    if len(widths) > DEEPEST:
        raise ValueError(f"should have at most {DEEPEST} layers")
    return widths


Activation = Literal["relu", "tanh", "gelu"]
Width = Annotated[Count, Field(le=2**20)]
Layers = Annotated[tuple[Width, ...], AfterValidator(_not_too_deep)]
_MEMORIES = built_in_or_factory("gru", "lstm", "mingru", "transformer", "none")


class TransformerConfig(Settings):
    blocks: Repeats = 2
    """Transformer blocks."""
    heads: Count = 8
    """Attention heads. They divide memory_width among them."""
    inner_width: Width = 128
    """The hidden width of each block's two-layer network."""
    attention: Annotated[Literal["softmax", "linear"], Word] = "softmax"
    """softmax, or linear: kernelised, at a cost that suits hundreds of entities."""
    embedding_relu: bool = False
    """Put a ReLU after the embedding of each entity's row."""
    standardise_embeddings: bool = False
    """Standardise the embeddings by running statistics."""


class NetworkConfig(Settings):
    encoder: Annotated[str, Word, built_in_or_factory("auto", "flat")] = "auto"
    """auto (convolutions for grids and images), flat, or py:MODULE:FACTORY."""
    layers: Layers = (64,)
    """Widths of the dense layers before the memory. A transformer has none."""
    memory: Annotated[str, Word, _MEMORIES] = "gru"
    """gru, lstm, mingru, transformer (over entities), none, or py:MODULE:FACTORY."""
    memory_width: Width = 64
    """The width of the memory."""
    memory_layers: Repeats = 1
    """How many memories are stacked. Their outputs are summed."""
    head_layers: Layers = ()
    """Widths of each head's hidden layers."""
    activation: Annotated[Activation, Word] = "relu"
    """relu, tanh or gelu, in the dense layers and the heads."""
    layer_norm: bool = False
    """Normalise each hidden dense layer before its activation."""
    shared: bool = True
    """All agents use the same weights."""
    agent_id: bool = True
    """With shared weights, tell each agent its index. A transformer is never told."""
    previous_action: bool = False
    """Tell each agent its last action."""
    previous_reward: bool = False
    """Tell each agent its last reward."""
    standardise: bool = True
    """Standardise vector observations, and the global state, by running statistics."""
    scale_actions: bool = True
    """Continuous actions: the network works in units of their ranges, so any bounds learn alike."""
    precision: Annotated[Literal["float32", "bfloat16"], Word] = "float32"
    """What the agents' networks compute in. Weights and losses stay float32."""
    transformer: TransformerConfig = TransformerConfig()

    @model_validator(mode="after")
    def _heads_divide(self) -> Self:
        if self.reads_entities and self.memory_width % self.transformer.heads:
            raise InputError(
                f"algo.network.transformer.heads: {self.transformer.heads} does not divide "
                f"algo.network.memory_width ({self.memory_width}). Change either."
            )
        if self.reads_entities and self.memory_layers > 1:
            raise InputError("algo.network.memory_layers: set algo.network.transformer.blocks.")
        if not self.reads_entities and self.transformer != TransformerConfig():
            raise InputError(
                "algo.network.transformer: this needs algo.network.memory=transformer."
            )
        return self

    def idle(self) -> dict[str, str]:
        dense = self.head_layers or (self.layers and not self.reads_entities)
        return (
            unless(self.memory != "none", "a memory", "memory_width memory_layers")
            | unless(self.shared, "algo.network.shared=true", "agent_id")
            | unless(not self.reads_entities, "a network that is no transformer", "layers agent_id")
            | unless(dense, "a hidden dense layer", "activation layer_norm")
        )

    @property
    def reads_entities(self) -> bool:
        return self.memory == "transformer"

    @property
    def style(self) -> dict[str, Any]:
        """The options of every hidden dense layer."""
        return {"activation": self.activation, "layer_norm": self.layer_norm}


class MixerConfig(Settings):
    width: Width = 32
    """QMIX: the width of the mixing layer."""
    hypernet_width: Width = 64
    """QMIX: the hidden width of the networks that make the mixing weights."""
    init_scale: Positive = 0.1
    """QMIX: the initial scale of those networks' last layers."""
    monotonic: bool = True
    """Keep the mixing weights positive. Turn off only for ablations."""
    through_memory: bool = False
    """TransfQMix: let the gradient flow from the mixer into the agents' memory tokens."""
    factory: str | None = None
    """Your own team mixer, as py:MODULE:FACTORY. It replaces the algorithm's."""
