"""The settings of the networks."""

import math
from typing import Annotated, ClassVar, Literal, Self

from pydantic import (
    AfterValidator,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from covey.core.errors import InputError, suggest
from covey.core.settings import (
    Count,
    JsonDict,
    NonNegative,
    Positive,
    Repeats,
    Settings,
    StoredRunOnly,
    Word,
    built_in_or_factory,
    explain_validation_error,
)

MAX_LAYERS = 256
"""The largest number of dense layers. Every layer adds to the time that compiling takes."""


def _check_depth(widths: tuple[int, ...]) -> tuple[int, ...]:
    if len(widths) > MAX_LAYERS:
        raise ValueError(f"should have at most {MAX_LAYERS} layers")
    return widths


Activation = Literal["relu", "tanh", "gelu"]
Width = Annotated[Count, Field(le=2**20)]
Layers = Annotated[tuple[Width, ...], AfterValidator(_check_depth)]
_MEMORIES = built_in_or_factory(
    "gtrxl", "highway", "lru", "gru", "lstm", "mingru", "transformer", "none"
)


class LRUOptions(Settings):
    """The options of `algo.network.memory=lru`."""

    states: Width | None = None
    """The number of complex numbers in the hidden state. If null, it is memory_width."""
    min_radius: Annotated[Positive, Field(lt=1)] = 0.9
    """The smallest initial |a|. A state remembers for about 1 / (1 − |a|) steps."""
    max_radius: Annotated[Positive, Field(le=0.999999)] = 0.999
    """The largest initial |a|."""
    max_phase: Positive = 2 * math.pi
    """The largest initial angle, in radians, by which a state turns at each step."""

    @model_validator(mode="after")
    def _check_radii(self) -> Self:
        if self.min_radius > self.max_radius:
            raise InputError(
                f"algo.network.memory_options.min_radius: {self.min_radius} is above max_radius "
                f"({self.max_radius}). Change one of the two."
            )
        return self


class GTrXLOptions(Settings):
    """The options of `algo.network.memory=gtrxl`."""

    PIECE_STEPS: ClassVar[int] = 128
    """The largest number of steps whose attention is computed at once."""

    context: Width = 16
    """The number of earlier steps that a step attends to. The hidden state holds all of them."""
    heads: Count = 4
    """The number of attention heads. It must divide algo.network.memory_width."""
    inner_width: Width | None = None
    """The width of the hidden layer in the feedforward network. If null, it is memory_width."""
    gate_bias: NonNegative = 2.0
    """The initial bias of the gates towards passing their inputs on unchanged."""


MEMORY_OPTIONS: dict[str, type[Settings]] = {"lru": LRUOptions, "gtrxl": GTrXLOptions}
"""The class of `algo.network.memory_options`, for each built-in memory that has options.

A run stores only the options that were set, so a change to a default needs a migration.
"""


def read_memory_options(memory: str, options: JsonDict) -> Settings:
    """Return a built-in memory's typed options. Raise an error for an unknown or invalid one."""
    options_class = MEMORY_OPTIONS.get(memory, Settings)
    known = options_class.model_fields
    for name in options:
        if name not in known:
            hint = suggest(name, known) if known else "It has none, so leave this out."
            raise InputError(
                f"algo.network.memory_options.{name}: this is not an option of "
                f"algo.network.memory={memory}. {hint}"
            )
    try:
        return options_class.model_validate(options)
    except ValidationError as error:
        message = explain_validation_error(error, prefix="algo.network.memory_options.")
        raise InputError(message) from error


class TransformerConfig(Settings):
    """The settings of the transformer over entities, for the agents and for TransfQMix's mixer."""

    blocks: Repeats = 2
    """The number of transformer blocks."""
    heads: Count = 8
    """The number of attention heads. It must divide algo.network.memory_width."""
    inner_width: Width = 128
    """The width of the hidden layer in each block's feedforward network."""
    attention: Annotated[Literal["softmax", "linear"], Word] = "softmax"
    """The kind of attention: softmax, or linear, whose lower cost suits hundreds of entities."""
    embedding_relu: bool = False
    """Whether a ReLU follows the linear embedding of each entity's features."""
    standardise_embeddings: bool = False
    """Whether the entities' embeddings are standardised by their running mean and variance."""


class NetworkConfig(Settings):
    """The settings of an agent's network: encoder, then dense layers, then memory, then heads."""

    WITHOUT_FACTORY: ClassVar[str] = "algo.network.factory=null"
    """What the settings of the built-in layers need, to have an effect."""

    encoder: Annotated[str, Word, built_in_or_factory("auto", "flat")] = "auto"
    """How each part of the observation becomes a vector. auto uses convolutions for grids and
    images, and flattens other parts; flat flattens every part; py:MODULE:FACTORY is yours."""
    grid_channels: Layers = (16,)
    """The number of channels of each 2 × 2 convolution that encoder=auto applies to a grid."""
    layers: Layers = (64,)
    """The widths of the dense layers before the memory. A transformer has no such layers."""
    memory: Annotated[str, Word, _MEMORIES] = "gru"
    """The recurrent layer: gru, lstm, mingru, highway, lru, gtrxl, transformer (over entities),
    none for a feedforward network, or your layer as py:MODULE:FACTORY."""
    memory_width: Width = 64
    """The size of the memory's hidden state, or of each token in a transformer."""
    memory_layers: Repeats = 1
    """The number of stacked recurrent layers. The heads read the sum of their outputs, or with
    highway, lru or gtrxl the last layer's output."""
    memory_options: JsonDict = Field(default_factory=dict)
    """The options of lru (states, min_radius, max_radius, max_phase) or of gtrxl (context, heads,
    inner_width, gate_bias), or the keyword arguments of your memory's factory."""
    head_layers: Layers = ()
    """The widths of the hidden layers in each output head. With none, a head is a linear layer."""
    activation: Annotated[Activation, Word] = "relu"
    """The activation function of the dense layers and the heads: relu, tanh or gelu."""
    layer_norm: bool = False
    """Whether each hidden dense layer applies a layer norm before its activation."""
    shared: bool = True
    """Whether all agents use the same weights (parameter sharing)."""
    agent_id: bool = True
    """Whether agents that share weights get their one-hot index as an input. A transformer never
    gets the index."""
    previous_action: bool = False
    """Whether each agent gets its previous action as an input."""
    previous_reward: bool = False
    """Whether each agent gets its previous reward as an input."""
    standardise: bool = True
    """Whether vector observations and the global state are standardised by their running mean and
    variance (observation normalisation)."""
    scale_actions: Annotated[bool, StoredRunOnly] = True
    """Whether the network sees continuous actions scaled to [−1, 1], so that it learns equally well
    whatever their bounds. This is false in runs of format 1, and inside SAC's critics."""
    precision: Annotated[Literal["float32", "bfloat16"], Word] = "float32"
    """The dtype of the agents' networks' products: float32 or bfloat16. The weights and the
    losses are always float32."""
    communication: Annotated[Literal["none", "mean", "attention"], Word] = "none"
    """How an agent combines its teammates' messages at each step: none, mean (CommNet) or attention
    (TarMAC)."""
    message_width: Width = 32
    """The size of each agent's message. With attention, a key of 16 more numbers goes with it."""
    factory: str | None = None
    """A whole network of your own, as py:MODULE:FACTORY. It replaces the encoder, the dense layers
    and the memory."""
    options: JsonDict = Field(default_factory=dict)
    """The keyword arguments of your network's factory."""
    transformer: TransformerConfig = TransformerConfig()

    def __hash__(self) -> int:
        return hash(self.memory)  # The memory's options are a dictionary, which cannot be hashed.

    @field_validator("memory_options")
    @classmethod
    def _check_memory_options(cls, options: JsonDict, info: ValidationInfo) -> JsonDict:
        """Give a built-in memory's options their types. A factory's are checked at its call."""
        memory = info.data.get("memory")  # An invalid memory is missing here, and has its error.
        if memory is None or memory.startswith("py:"):
            return options
        return read_memory_options(memory, options).model_dump(exclude_unset=True)

    @model_validator(mode="after")
    def _check_gtrxl_heads(self) -> Self:
        if self.memory != "gtrxl":
            return self
        heads = GTrXLOptions(**self.memory_options).heads
        if self.memory_width % heads != 0:
            raise InputError(
                f"algo.network.memory_options.heads: {heads} does not divide "
                f"algo.network.memory_width ({self.memory_width}). Change one of the two."
            )
        return self

    @model_validator(mode="after")
    def _check_transformer(self) -> Self:
        if not self.reads_entities:
            if self.transformer != TransformerConfig():
                raise InputError(
                    "algo.network.transformer: this needs algo.network.memory=transformer."
                )
            return self
        if self.memory_width % self.transformer.heads != 0:
            raise InputError(
                f"algo.network.transformer.heads: {self.transformer.heads} does not divide "
                f"algo.network.memory_width ({self.memory_width}). Change one of the two."
            )
        if self.memory_layers > 1:
            raise InputError(
                "algo.network.memory_layers: transformers cannot be stacked. For a deeper "
                "transformer, set algo.network.transformer.blocks."
            )
        return self

    @model_validator(mode="after")
    def _check_factory_and_communication(self) -> Self:
        if self.factory is None and self.options:
            raise InputError(
                "algo.network.options: these need algo.network.factory=py:MODULE:FACTORY. A "
                "memory's options are under algo.network.memory_options."
            )
        if self.factory is not None and self.communicates:
            raise InputError(
                "algo.network.communication: algo.network.factory replaces the layers that send "
                "messages. Set it to none. Your network can see the whole team instead."
            )
        if self.reads_entities:
            self.refuse("communication", "factory", reason="algo.network.memory is transformer")
        return self

    def refuse(self, *names: str, reason: str) -> None:
        """Raise an error if one of these settings is not at its default."""
        for name in names:
            if getattr(self, name) != NetworkConfig.model_fields[name].default:
                raise InputError(
                    f"algo.network.{name}: {getattr(self, name)} cannot be used, because {reason}."
                )

    def idle(self) -> dict[str, str]:
        """Return the settings that have no effect, each with what it would need to have one."""
        needs: dict[str, str] = {}
        if not self.communicates:
            needs["message_width"] = "algo.network.communication"
        if self.factory is not None:
            replaced = ["encoder", "grid_channels", "layers", "memory*", "precision"]
            needs |= dict.fromkeys(replaced, self.WITHOUT_FACTORY)
        if self.memory == "none":
            needs |= dict.fromkeys(["memory_width", "memory_layers"], "a memory")
        if not self.shared:
            needs["agent_id"] = "algo.network.shared=true"
        if self.reads_entities:
            needs |= dict.fromkeys(["layers", "agent_id"], "a network that is not a transformer")
        has_dense_layers = self.layers and not self.reads_entities
        if not (has_dense_layers or self.head_layers or self.communicates):
            needs |= dict.fromkeys(["activation", "layer_norm"], "a hidden dense layer")
        if self.factory is not None and not self.head_layers:
            needs |= dict.fromkeys(["activation", "layer_norm"], self.WITHOUT_FACTORY)
        return needs

    @property
    def communicates(self) -> bool:
        return self.communication != "none"

    @property
    def may_listen(self) -> bool:
        """Whether the network may read who can hear whom. Only a factory's module can say."""
        return self.communicates or self.factory is not None

    @property
    def sums_memory_layers(self) -> bool:
        """Whether the layers' outputs are added up. Some memories pass their inputs on already."""
        return self.memory not in ("highway", "lru", "gtrxl")

    @property
    def reads_entities(self) -> bool:
        """Whether the network is a transformer, which needs an observation made of entities."""
        return self.memory == "transformer"


class MixerConfig(Settings):
    """The settings of the mixer, which combines the agents' Q-values into the team's."""

    width: Width = 32
    """The width of the hidden layer in QMIX's mixing network (PyMARL's mixing_embed_dim)."""
    hypernet_width: Width = 64
    """The width of the hidden layer in QMIX's hypernetworks, which compute the mixing weights from
    the global state (PyMARL's hypernet_embed)."""
    init_scale: Positive = 0.1
    """The scale of the initial weights in the last layers of QMIX's hypernetworks."""
    monotonic: bool = True
    """Whether the mixing weights are kept non-negative, so that the agents' greedy actions maximise
    the team's Q-value. Turn this off only for ablations."""
    softmax_weights: bool = True
    """Whether monotonic mixing weights come from a softmax, and so add up to 1. Otherwise they are
    absolute values, as in the paper. Those can grow until a large team's value diverges."""
    through_memory: bool = False
    """Whether the gradient of TransfQMix's mixer flows into the agents' hidden states."""
    factory: str | None = None
    """Your mixer, as py:MODULE:FACTORY. It replaces the algorithm's mixer."""
