"""Builds self-attention, latent attention and cross-attention."""

from dataclasses import replace

from cutaway.architecture.containers import Attention, Chain, Named, Product
from cutaway.architecture.leaves import (
    Activation,
    Alibi,
    Columns,
    Linear,
    Mask,
    MergeHeads,
    PositionScale,
    RelativeBias,
    RMSNorm,
    Rope,
    Rotation,
    SinkSoftmax,
    Softmax,
    SplitHeads,
)
from cutaway.architecture.node import Node
from cutaway.architecture.recipe import Recipe
from cutaway.architecture.sublayers.parts import attention_output, dropout, norm, soft_cap


def self_attention(r: Recipe, prefix: str, kind: str) -> Named:
    """`kind` is the block's word in the pattern, and `prefix` begins the paths of its stack."""
    stages = Chain(
        soft_cap(r.attention.cap),
        Alibi("alibi") if r.positions == "alibi" else None,
        relative_bias(r, prefix) if r.has_relative_bias else None,
        mask(r, kind),
        SinkSoftmax("weights", r.heads) if r.attention.sinks else Softmax("weights"),
        dropout(r, "weights_dropout"),
    )
    heads = [*(latent_heads if r.latent.rank else plain_heads)(r, kind, stages), MergeHeads("merge")]
    width = r.heads * ((r.latent.value_size if r.latent.rank else None) or r.head_size)
    if r.attention.gated:
        gate = Chain(projection(r, "output_gate", width), Activation("gate_act", "sigmoid"))
        heads = [Product(Chain(*heads), gate, "gated")]
    return Named("attn", Chain(*heads, *attention_output(r, width)))


def plain_heads(r: Recipe, kind: str, stages: Chain) -> list[Node]:
    queries, keys = r.heads * r.head_size, r.kv_heads * r.head_size
    shared = "heads" if r.kv_heads == r.heads else "kv_heads"
    core = Attention(
        query=Chain(*positioned(r, kind, SplitHeads("q", r.heads, r.head_size)), position_scale(r, kind)),
        key=Chain(*positioned(r, kind, SplitHeads("k", r.kv_heads, r.head_size, queries, shared))),
        value=SplitHeads("v", r.kv_heads, r.head_size, queries + keys, shared),
        scale=r.multipliers.attention or r.head_size**-0.5,
        stages=stages,
    )
    return [projection(r, "qkv", queries + 2 * keys), core]


def positioned(r: Recipe, kind: str, split: SplitHeads) -> list[Node | None]:
    """Makes the queries or the keys: splits the heads, and applies any QK norm and RoPE."""
    name, turn = f"{split.name}_norm", rope(r, kind, f"{split.name}_rope", r.head_size)
    match r.attention.qk_norm and r.norm != "none" and r.attention.qk_norm_kind:
        case "head":
            return [split, norm(r, name, r.head_size), turn]
        case "whole":
            own = Columns(f"{split.name}_columns", split.heads * split.size, split.start)
            return [own, norm(r, name, own.size), replace(split, start=0), turn]
        case "after-rope" if turn:
            return [split, turn, RMSNorm(name, r.head_size, r.epsilon, gain="none")]
    return [split, turn]


def latent_heads(r: Recipe, kind: str, stages: Chain) -> list[Node]:
    """Every head's key and value are made from one small latent. RoPE has columns of its own, at the end."""
    rank, query_rank, epsilon = r.latent.rank, r.latent.query_rank, r.latent.epsilon
    size, value_size = r.head_size + r.rope_size, r.latent.value_size or r.head_size
    query = Chain(
        projection(r, "q_down", query_rank) if query_rank else None,
        norm(r, "q_norm", query_rank, epsilon) if query_rank else None,
        Linear("query", query_rank or r.width, r.heads * size, False, "query"),
        SplitHeads("q", r.heads, size),
        rope(r, kind, "q_rope", size, start=r.head_size),
        position_scale(r, kind),
    )
    key, value = (
        Chain(Linear(name, rank, r.heads * each, False, name), SplitHeads(name[0], r.heads, each))
        for name, each in (("key", r.head_size), ("value", value_size))
    )
    latent = Chain(projection(r, "kv_down", rank), norm(r, "kv_norm", rank, epsilon))
    shared_key = Chain(projection(r, "k_shared", r.rope_size), rope(r, kind, "k_rope", r.rope_size))
    scale = r.multipliers.attention or size**-0.5
    return [Attention(query, key, value, scale, stages=stages, latent=latent, shared_key=shared_key)]


def cross_attention(r: Recipe) -> Named:
    """The queries come from the decoder, and the keys and values from the encoder's output."""
    queries, keys = r.heads * r.head_size, r.kv_heads * r.head_size
    shared = "heads" if r.kv_heads == r.heads else "kv_heads"
    core = Attention(
        query=Chain(projection(r, "query", queries), SplitHeads("q", r.heads, r.head_size)),
        key=Chain(projection(r, "key", keys), SplitHeads("k", r.kv_heads, r.head_size, axis=shared)),
        value=Chain(projection(r, "value", keys), SplitHeads("v", r.kv_heads, r.head_size, axis=shared)),
        scale=r.multipliers.attention or r.head_size**-0.5,
        stages=Chain(Softmax("weights"), dropout(r, "weights_dropout")),
        cross=True,
    )
    return Named("cross", Chain(core, MergeHeads("merge"), *attention_output(r, queries)))


def projection(r: Recipe, name: str, outputs: int) -> Linear:
    bias = r.bias if r.attention.qkv_bias is None else r.attention.qkv_bias
    return Linear(name, r.width, outputs, bias, axis=name)


def mask(r: Recipe, kind: str) -> Mask | None:
    if not kind.startswith("local"):
        return Mask("masked") if r.causal else None
    if not r.causal:
        return Mask("masked", r.attention.window, "two-sided")
    return Mask("masked", r.attention.window, "chunks" if r.attention.chunked else "sliding")


def has_rope(r: Recipe, kind: str) -> bool:
    return r.positions == "rope" and not kind.endswith("nope")


def rope(r: Recipe, kind: str, name: str, size: int, start: int = 0) -> Rope | None:
    rotation = r.rope
    if kind == "local" and r.attention.local_rope_base:
        base = r.attention.local_rope_base
        rotation = Rotation(base, fraction=rotation.fraction, interleaved=rotation.interleaved)
    return Rope(name, size, rotation, start) if has_rope(r, kind) else None


def position_scale(r: Recipe, kind: str) -> PositionScale | None:
    if not r.attention.position_scale or has_rope(r, kind):
        return None
    return PositionScale("q_scaled", r.attention.position_scale, r.attention.position_period)


def relative_bias(r: Recipe, prefix: str) -> RelativeBias:
    """Every block of a stack uses the table of the first that has attention."""
    first = next(number for number, kind in enumerate(r.block_kinds) if kind != "linear")
    table = f"{prefix}blocks.{first}.attn.relative"
    return RelativeBias("relative", r.heads, r.relative.buckets, r.relative.max_distance, not r.causal, table)
