"""A model composed by hand, whose blocks run attention and the feed-forward network side by side.

GPT-J and PaLM are wired like this: x + attn(norm(x)) + ffn(norm(x)). Run it to see the picture and the cost.
"""

import cutaway
from cutaway.nodes import (
    Activation,
    Attention,
    Chain,
    LayerNorm,
    Linear,
    Lookup,
    MergeHeads,
    Named,
    Repeat,
    Residual,
    Rope,
    SplitHeads,
    Sum,
    Unembed,
)

VOCAB, WIDTH, HEADS, SIZE = 32000, 512, 8, 64

attention = Chain(
    Linear("qkv", WIDTH, 3 * WIDTH, axis="qkv"),
    Attention(
        query=Chain(SplitHeads("q", HEADS, SIZE), Rope("q_rope", SIZE)),
        key=Chain(SplitHeads("k", HEADS, SIZE, start=WIDTH), Rope("k_rope", SIZE)),
        value=SplitHeads("v", HEADS, SIZE, start=2 * WIDTH),
        scale=SIZE**-0.5,
    ),
    MergeHeads("merge"),
    Linear("out", WIDTH, WIDTH),
)
feed_forward = Chain(
    Linear("up", WIDTH, 4 * WIDTH, axis="ffn_width"),
    Activation("act", "gelu"),
    Linear("down", 4 * WIDTH, WIDTH),
)
block = Residual(Chain(LayerNorm("norm", WIDTH), Sum(Named("attn", attention), Named("ffn", feed_forward))))

model = cutaway.Architecture(
    Chain(
        Named("embed", Lookup("tokens", "tokens", VOCAB, WIDTH)),
        Named("blocks", Repeat(6, block)),
        LayerNorm("final_norm", WIDTH),
        Named("head", Unembed("unembed", WIDTH, VOCAB)),
    ),
    context=1024,
    name="parallel-block",
)

if __name__ == "__main__":
    print(cutaway.draw(model), cutaway.cost(model), sep="\n\n")
