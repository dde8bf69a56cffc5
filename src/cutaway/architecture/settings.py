"""The Recipe's finer settings, in one record for each part of the model. docs/models.md explains each."""

from dataclasses import dataclass
from typing import Literal

NormPlacement = Literal["pre", "post", "residual-after-norm", "after", "around"]
Positions = Literal["learned", "sinusoidal", "rope", "relative", "alibi", "none"]
ActivationName = Literal["gelu", "gelu-tanh", "quick-gelu", "relu", "squared-relu", "silu"]


@dataclass(frozen=True)
class EmbeddingSettings:
    norm: bool = False  # normalise the summed embeddings, as BERT does
    position_offset: int = 0  # RoBERTa's first position is row 2
    interleaved: bool = True  # whether sinusoids alternate sines and cosines; Marian's sines all come first


@dataclass(frozen=True)
class EncoderSettings:
    """An encoder-decoder's encoder. A setting of None, like all those not listed, follows the decoder's."""

    layers: int = 0  # 0 for a model with no encoder
    heads: int | None = None
    kv_heads: int | None = None
    head_size: int | None = None
    ffn_width: int | None = None
    gated: bool | None = None
    activation: ActivationName | None = None
    norm_placement: NormPlacement | None = None
    positions: Positions | None = None
    tied: bool = True  # whether it shares the decoder's table of tokens


@dataclass(frozen=True)
class AttentionSettings:
    window: int | None = None  # how many tokens a query sees, itself included
    window_from: int = 0  # the first block that has the window
    chunked: bool = False  # the windows are fixed chunks, which do not slide
    local_rope_base: float | None = None  # gives the local blocks a RoPE of their own, with no scaling
    qk_norm: bool = False
    # "whole" normalises all the heads together, as in OLMo 2. "after-rope" has no weight, as in Llama 4.
    qk_norm_kind: Literal["head", "whole", "after-rope"] = "head"
    cap: float | None = None  # a soft cap on the scores
    sinks: bool = False
    gated: bool = False  # a sigmoid gate on the heads' results
    position_scale: float = 0.0  # how fast the queries grow with position, in blocks that have no RoPE
    position_period: int = 8192
    qkv_bias: bool | None = None  # None takes the Recipe's `bias`
    out_bias: bool | None = None
    relative_bias: bool = False  # adds the bias of `positions="relative"` to any other positions, as in MPNet


@dataclass(frozen=True)
class LatentSettings:
    """Multi-head latent attention, as in DeepSeek. `head_size` is then the part of a key without RoPE."""

    rank: int = 0  # the size of the cached latent; 0 is ordinary attention
    query_rank: int = 0  # the size that the queries are compressed to, or 0 if they are not
    rope_size: int | None = None  # of the key that all heads share; None is half of head_size
    value_size: int | None = None  # None is head_size
    epsilon: float = 1e-6  # of the latents' norms


@dataclass(frozen=True)
class LinearSettings:
    """The Gated DeltaNet of a pattern's linear blocks. A size of None follows attention's."""

    heads: int | None = None
    key_heads: int | None = None  # None is as many as `heads`
    key_size: int | None = None
    value_size: int | None = None
    convolution: int = 4


@dataclass(frozen=True)
class NormSettings:
    one_plus: bool = False  # an RMSNorm multiplies by 1 + weight, as in Gemma
    shared: bool = False  # a parallel block has one norm for both sublayers, as in Phi
    skip_first: bool = False  # the first attention has no norm before it, as in ModernBERT


@dataclass(frozen=True)
class GateSettings:
    """GPT-OSS's changes to a gated feed-forward network."""

    limit: float | None = None  # clamps the gate from above, and the up projection at both ends
    shift: float = 0.0  # added to the up projection


@dataclass(frozen=True)
class RelativeSettings:
    buckets: int = 32
    max_distance: int = 128


@dataclass(frozen=True)
class RoutingSettings:
    normalize: bool = True  # rescale the chosen experts' weights to sum to 1
    scoring: Literal["softmax", "sigmoid"] = "softmax"
    scale: float = 1.0
    groups: int = 1
    active_groups: int = 1
    selection_bias: bool = False  # a stored bias that changes which experts are chosen, but not their weights
    router_bias: bool = False  # an ordinary bias in the router's projection
    weigh_inputs: bool = False
    shared: int = 0  # how many experts every token uses
    shared_width: int | None = None  # of each of those; None is ffn_width
    shared_gate: bool = False
    first: int = 0  # the first block that has experts
    every: int = 1  # from there on, one block in this many has them
    dense_width: int | None = None  # of the networks of the other blocks; None is ffn_width


@dataclass(frozen=True)
class Multipliers:
    embedding: float = 1.0
    attention: float | None = None  # None is 1 / √head_size
    residual: float = 1.0
    logits: float = 1.0


@dataclass(frozen=True)
class ClassifierSettings:
    labels: tuple[str, ...] = ("LABEL_0", "LABEL_1")
    problem: Literal["single-label", "multi-label", "regression"] | None = None
    # the activation of an extra dense layer before the output layer
    pooler: Literal["tanh", "relu", "none"] = "none"
    mean: bool = False  # it reads the mean of the tokens' vectors, and not one token's
    transform: bool = False  # the masked head's dense layer, activation and norm come first, as in ModernBERT
    activation: ActivationName | None = None  # after that dense layer, in a masked head too; None follows
