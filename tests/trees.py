"""Trees that no Recipe makes: one with every kind of node, and random ones that may not even fit together."""

from itertools import count

from cutaway import Architecture
from cutaway import nodes as n
from cutaway.architecture import leaves
from cutaway.architecture.containers import Branch

VOCAB, CONTEXT = 19, 40


def every_kind():
    q, k = (
        n.Chain(n.SplitHeads(name, 2, 4), n.Rope(f"{name}_rope", 4, n.Rotation(scaling="llama3")))
        for name in "qk"
    )
    attention = n.Chain(n.Attention(q, k, n.SplitHeads("v", 2, 4), 0.5, window=3), n.MergeHeads("merge"))
    expert = n.Product(n.Linear("up", 8, 8), n.Activation("act", "relu"))
    mixture = n.Mixture(n.Chain(n.Linear("router", 8, 3), n.Route("route", 2)), expert)
    block = n.Residual(n.Chain(n.LayerNorm("norm", 8), attention, mixture, n.Dropout("dropout", 0.1)))
    terms = (
        n.Lookup("tokens", "tokens", VOCAB, 8),
        n.Lookup("segments", "segments", 2, 8),
        n.Sinusoid("waves", 8),
    )
    head = n.Named(
        "head", n.Chain(n.RMSNorm("norm", 8), n.Unembed("unembed", 8, VOCAB), n.Scale("scale", 2.0))
    )
    return Architecture(n.Chain(n.Named("embed", n.Sum(*terms)), n.Repeat(2, block), head), CONTEXT)


def random_architecture(random):
    """Most of its parts keep the stream's shape. A few are anything at all, as a stored tree's may be."""
    width, causal, numbers = random.choice([4, 12, 20, 68]), random.random() < 0.7, count()
    one_of = lambda *options: random.choice(options)  # noqa: E731

    def name():
        return f"n{next(numbers)}"

    def linear(inputs=width, outputs=width):
        return n.Linear(name(), inputs, outputs, one_of(True, False))

    def activation():
        return n.Activation(name(), one_of("gelu", "relu", "tanh"))

    def heads(number, size, depth):
        split = n.SplitHeads(name(), number, size, one_of(0, 0, width - number * size))
        after = one_of(
            None, None, n.RMSNorm(name(), size), n.Rope(name(), size), n.Residual(activation(), name())
        )
        return n.Chain(stream(depth + 1) if random.random() < 0.3 else None, split, after)

    def attention(depth):
        queries, shared = one_of((1, 1), (2, 1), (2, 2))
        size = one_of(2, width // 2)
        arms = (heads(number, size, depth) for number in (queries, shared, shared))
        stages = n.Chain(
            one_of(None, None, n.Alibi(name()), n.Residual(activation(), name())),
            n.Mask(name(), one_of(None, 3)) if causal else None,
            n.Softmax(name()),
            one_of(None, n.Dropout(name(), 0.1), n.Scale(name(), 0.5)),
        )
        core = n.Attention(*arms, 0.5, stages=stages)
        return n.Named(name(), n.Chain(core, n.MergeHeads(name()), linear(queries * size)))

    def mixture(depth):
        router = n.Chain(
            stream(depth + 2), linear(width, 3), n.Route(name(), one_of(1, 2, 3), one_of(True, False))
        )
        return n.Named(name(), n.Mixture(router, one_of(stream(depth + 1), n.Chain(linear(), activation()))))

    def stray(depth):
        inner = one_of(
            *(
                kind(name())
                for kind in (leaves.Softmax, leaves.Mask, leaves.Mix, leaves.Combine, leaves.Join)
            ),
            *(leaves.Scores(name(), 1.0), leaves.Dispatch(name(), 2), leaves.Norm(name(), width)),
            *(leaves.Leaf(name()), n.Pick(name(), "first"), n.Route(name(), 2), heads(2, 2, depth)),
        )
        arms = Branch(n.Chain(), stream(depth + 1)) if inner.__class__ in _BINARY else None
        return n.Chain(
            arms,
            inner,
            n.MergeHeads(name()) if isinstance(inner, n.Chain) and random.random() < 0.5 else None,
        )

    def stream(depth):
        simple = [linear, activation, n.Chain, lambda: n.Scale(name(), 0.5), lambda: n.Dropout(name(), 0.1)]
        if depth > 3 or random.random() < 0.2 * depth:
            return one_of(*simple, linear, lambda: n.LayerNorm(name(), width))()
        return one_of(
            *[lambda: attention(depth), lambda: mixture(depth)] * 3,
            *[lambda: n.Chain(stream(depth + 1), stream(depth + 1))] * 3,
            *[lambda: n.Residual(stream(depth + 1), name())] * 2,
            lambda: n.Sum(*(stream(depth + 1) for _ in range(3)), name=name()),
            lambda: n.Product(stream(depth + 1), stream(depth + 1), name()),
            lambda: n.Named(name(), n.Repeat(2, n.Chain(linear(), stream(depth + 1)))),
            lambda: stray(depth),
        )()

    segments = n.Lookup("segments", "segments", 2, width, one_of(*[0] * 8, 1, 2))
    embed = n.Sum(n.Lookup("tokens", "tokens", VOCAB, width), one_of(n.Sinusoid("waves", width), segments))
    pooled = n.Chain(n.Pick(name(), one_of("first", "last")), one_of(linear(), activation()))
    both = n.Sum(pooled, n.Chain(stream(2), n.Pick(name(), "last")))
    kind, head = one_of(
        ("next-token", n.Unembed("unembed", width, VOCAB)),
        ("next-token", n.Chain(stream(1), linear(width, VOCAB))),
        ("classify", n.Chain(one_of(pooled, both), linear(width, 3))),
        ("none", None),
    )
    return Architecture(
        n.Chain(n.Named("embed", embed), stream(0), head and n.Named("head", head)), CONTEXT, kind
    )


_BINARY = (leaves.Mix, leaves.Combine, leaves.Join, leaves.Scores, leaves.Dispatch)
