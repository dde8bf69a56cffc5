"""Builds Gated DeltaNet (Yang et al. 2024), the linear attention of Qwen3-Next."""

from cutaway.architecture.containers import Chain, DeltaNet, Named, Product
from cutaway.architecture.leaves import (
    Activation,
    Convolution,
    Decay,
    L2Norm,
    Leaf,
    Linear,
    MergeHeads,
    RMSNorm,
    SplitHeads,
)
from cutaway.architecture.recipe import Recipe
from cutaway.architecture.sublayers.parts import dropout, residual_std, scale


def linear_sizes(r: Recipe) -> tuple[int, int, int, int]:
    """Returns the heads of values and of keys, and the size of a key and of a value."""
    heads, own = r.linear.heads or r.heads, r.linear
    return heads, own.key_heads or heads, own.key_size or r.head_size, own.value_size or r.head_size


def linear_attention(r: Recipe) -> Named:
    heads, key_heads, key_size, value_size = linear_sizes(r)
    width, shared = heads * value_size, "heads" if key_heads == heads else "kv_heads"
    query, key = (
        Chain(*convolved(r, name, key_heads, key_size, shared), L2Norm(f"{name[0]}_norm", key_size, 1e-6))
        for name in ("query", "key")
    )
    core = DeltaNet(
        query,
        key,
        value=Chain(*convolved(r, "value", heads, value_size, "heads")),
        decay=Chain(Linear("alpha", r.width, heads, False, "heads"), Decay("decay", heads)),
        strength=Chain(Linear("beta", r.width, heads, False, "heads"), Activation("strength", "sigmoid")),
        scale=key_size**-0.5,
    )
    results = Chain(core, RMSNorm("mix_norm", value_size, r.epsilon), MergeHeads("merge"))
    gate = Chain(Linear("output_gate", r.width, width, False, "output_gate"), Activation("gate_act", "silu"))
    out = Linear("out", width, r.width, False, init_std=residual_std(r))
    return Named(
        "attn", Chain(Product(results, gate, "gated"), out, dropout(r), scale(r.multipliers.residual))
    )


def convolved(r: Recipe, name: str, heads: int, size: int, axis: str) -> list[Leaf]:
    """Makes the queries, the keys or the values, each from its token and the few before it."""
    return [
        Linear(name, r.width, heads * size, False, name),
        Convolution(f"{name[0]}_conv", heads * size, r.linear.convolution),
        Activation(f"{name[0]}_act", "silu"),
        SplitHeads(name[0], heads, size, axis=axis),
    ]
