"""Builds a transformer's tree of nodes from a Recipe. Read this file to see what the models compute."""

from functools import lru_cache

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.containers import (
    Attention,
    Chain,
    Encoder,
    Mixture,
    Named,
    Product,
    Repeat,
    Residual,
    Sum,
)
from cutaway.architecture.leaves import (
    Activation,
    Alibi,
    Dropout,
    LayerNorm,
    Linear,
    Lookup,
    Mask,
    MergeHeads,
    Pick,
    RelativeBias,
    RMSNorm,
    Rope,
    Route,
    Scale,
    Sinusoid,
    Softmax,
    SplitHeads,
    Unembed,
)
from cutaway.architecture.lora import add_lora
from cutaway.architecture.node import Node
from cutaway.architecture.recipe import NormPlacement, Recipe


@lru_cache(maxsize=1)  # loading describes a model twice: by its name, and then by its stored config
def build(recipe: Recipe, name: str = "model") -> Architecture:
    root = Chain(encoder(recipe), *stack(recipe), head(recipe))
    adapted = add_lora(root, recipe.lora_rank) if recipe.lora_rank else root
    return Architecture(adapted, recipe.context, recipe.head, name, recipe)


def encoder(r: Recipe) -> Encoder | None:
    if not r.encoder.layers:
        return None
    return Encoder(Chain(*stack(r.of_encoder(), "encoder.", "embed.tokens" if r.encoder.tied else None)))


def stack(r: Recipe, prefix: str = "", table: str | None = None) -> list[Node | None]:
    """From ids to the last hidden states. Its paths begin with `prefix`, and it may share a token `table`."""
    return [embedding(r, table), blocks(r, prefix), norm(r, "final_norm") if r.final_norm else None]


def embedding(r: Recipe, table: str | None) -> Named:
    tokens = Lookup("tokens", "tokens", r.vocab, r.width, table=table)
    terms: list[Node] = [Chain(tokens, scale(r.multipliers.embedding))]
    if r.positions == "learned":
        offset = r.embedding.position_offset
        terms.append(Lookup("positions", "positions", r.context + offset, r.width, offset))
    if r.positions == "sinusoidal":
        terms.append(Sinusoid("positions", r.width, interleaved=r.embedding.interleaved))
    if r.segments:
        terms.append(Lookup("segments", "segments", r.segments, r.width))
    summed = Sum(*terms) if len(terms) > 1 else terms[0]
    return Named("embed", Chain(summed, norm(r, "norm") if r.embedding.norm else None, dropout(r)))


def blocks(r: Recipe, prefix: str) -> Named:
    full = min(r.attention.window_from, r.layers) if r.attention.window else r.layers
    return Named(
        "blocks",
        Chain(
            Repeat(full, block(r, prefix, window=None)) if full else None,
            Repeat(r.layers - full, block(r, prefix, r.attention.window), start=full)
            if full < r.layers
            else None,
        ),
    )


def block(r: Recipe, prefix: str, window: int | None) -> Chain:
    return Chain(
        sublayer(attention(r, prefix, window), norm(r, "attn_norm"), r.norm_placement),
        sublayer(cross_attention(r), norm(r, "cross_norm"), r.norm_placement) if r.encoder.layers else None,
        sublayer(feed_forward(r), norm(r, "ffn_norm"), r.norm_placement),
    )


def sublayer(body: Named, norm: Node | None, placement: NormPlacement) -> Node:
    """Wraps a sublayer f in its residual connection, with the norm where `placement` puts it."""
    add = f"{body.name}_add"
    match placement:
        case "pre":  # x + f(norm(x))
            return Residual(Chain(norm, body), add)
        case "post":  # norm(x + f(x))
            return Chain(Residual(body, add), norm)
        case "residual-after-norm":  # norm(x) + f(norm(x))
            return Chain(norm, Residual(body, add))


def attention(r: Recipe, prefix: str, window: int | None) -> Named:
    queries, keys = r.heads * r.head_size, r.kv_heads * r.head_size
    shared = "heads" if r.kv_heads == r.heads else "kv_heads"
    core = Attention(
        query=positioned(r, SplitHeads("q", r.heads, r.head_size)),
        key=positioned(r, SplitHeads("k", r.kv_heads, r.head_size, queries, shared)),
        value=SplitHeads("v", r.kv_heads, r.head_size, queries + keys, shared),
        scale=r.multipliers.attention or r.head_size**-0.5,
        stages=Chain(
            Alibi("alibi") if r.positions == "alibi" else None,
            relative_bias(r, prefix) if r.has_relative_bias else None,
            Mask("masked", window) if r.causal else None,
            Softmax("weights"),
            dropout(r, "weights_dropout"),
        ),
    )
    return Named("attn", Chain(projection(r, "qkv", queries + 2 * keys), core, *attention_output(r)))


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
    return Named("cross", Chain(core, *attention_output(r)))


def projection(r: Recipe, name: str, outputs: int) -> Linear:
    bias = r.bias if r.attention.qkv_bias is None else r.attention.qkv_bias
    return Linear(name, r.width, outputs, bias, axis=name)


def attention_output(r: Recipe) -> list[Node | None]:
    bias = r.bias if r.attention.out_bias is None else r.attention.out_bias
    out = Linear("out", r.heads * r.head_size, r.width, bias, init_std=residual_std(r))
    return [MergeHeads("merge"), out, dropout(r), scale(r.multipliers.residual)]


def relative_bias(r: Recipe, prefix: str) -> RelativeBias:
    """Every block of a stack uses the table of the first."""
    buckets, distance, table = r.relative.buckets, r.relative.max_distance, f"{prefix}blocks.0.attn.relative"
    return RelativeBias("relative", r.heads, buckets, distance, not r.causal, table)


def positioned(r: Recipe, split: SplitHeads) -> Chain:
    """Makes the queries or the keys: splits the heads, then applies any QK norm and RoPE."""
    return Chain(
        split,
        norm(r, f"{split.name}_norm", r.head_size) if r.attention.qk_norm else None,
        Rope(f"{split.name}_rope", r.head_size, r.rope) if r.positions == "rope" else None,
    )


def feed_forward(r: Recipe) -> Named:
    up, gate = (Linear(name, r.width, r.ffn_width, r.bias, axis="ffn_width") for name in ("up", "gate"))
    act = Activation("act", r.activation)
    down = Linear("down", r.ffn_width, r.width, r.bias, init_std=residual_std(r))
    network: Node = Chain(Product(Chain(gate, act), up), down) if r.gated else Chain(up, act, down)
    if r.experts:
        router = Linear("router", r.width, r.experts, bias=False, axis="experts")
        route = Route("route", r.active_experts, r.routing.normalize)
        network = Mixture(Chain(router, route), Named("experts", network))
    return Named("ffn", Chain(network, dropout(r), scale(r.multipliers.residual)))


def head(r: Recipe) -> Named | None:
    dense = Linear("dense", r.width, r.width, r.bias)
    labels = len(r.classifier.labels)
    match r.head:
        case "next-token":
            body = Chain(unembedding(r, bias=r.logit_bias, fixed=r.logit_bias), scale(r.multipliers.logits))
        case "masked":
            body = Chain(dense, Activation("act", r.activation), norm(r, "norm"), unembedding(r, r.bias))
        case "classify":  # a causal model has read the whole text only at its last token
            pooler, decoder_only = r.classifier.pooler, r.causal and not r.encoder.layers
            body = Chain(
                Pick("pick", "last" if r.causal else "first"),
                None if pooler == "none" else Chain(dense, Activation("act", pooler), dropout(r)),
                Linear("out", r.width, labels, r.bias and not decoder_only, axis="labels"),
            )
        case "tokens":
            body = Chain(dropout(r), Linear("out", r.width, labels, axis="labels"))
        case "answer":  # each token's logit for starting the answer, and for ending it
            body = Chain(Linear("out", r.width, 2, axis="bounds"))
        case "none":
            return None
    return Named("head", body)


def unembedding(r: Recipe, bias: bool, fixed: bool = False) -> Node:
    if r.tied:
        return Unembed("unembed", r.width, r.vocab, bias, fixed_bias=fixed)
    return Linear("unembed", r.width, r.vocab, bias, axis="vocab", fixed_bias=fixed)


def norm(r: Recipe, name: str, width: int | None = None) -> Node | None:
    if r.norm == "none":
        return None
    if r.norm == "rms":
        return RMSNorm(name, width or r.width, r.epsilon)
    return LayerNorm(name, width or r.width, r.epsilon, r.bias)


def dropout(r: Recipe, name: str = "dropout") -> Dropout | None:
    return Dropout(name, r.dropout) if r.dropout else None


def scale(factor: float) -> Scale | None:
    return Scale("scale", factor) if factor != 1 else None


def residual_std(r: Recipe) -> float:
    """Returns the initial standard deviation of the projections that write to the residual stream.

    A pre-norm stream sums a term for each sublayer, so each starts smaller by the square root of that count.
    """
    sublayers = (3 if r.encoder.layers else 2) * r.layers
    return 0.02 * float(sublayers**-0.5) if r.norm_placement == "pre" else 0.02
