"""Whatever the public interface lets through to the C++ core, the core computes rightly and survives."""

from random import Random

import numpy as np
from fuzzing import accepts_at_least, refused_or_done
from hypothesis import example, given, settings
from hypothesis import strategies as st
from recipes import lively_weights
from trees import CONTEXT, VOCAB, every_kind, random_architecture

import cutaway
from cutaway.backends.protocol import Span

fewer = settings(max_examples=settings().max_examples // 2)  # for those whose examples are slow
ODD = [np.nan, np.inf, -np.inf, 0.0, 3e38, 1e-45]


def tree_or_none(random):
    with refused_or_done():
        return random_architecture(random)
    return None


def some_steps(random, model):
    """For each step: the paths that it wants, one that it edits, and each sequence's ids and rows."""
    for _ in range(3):
        lengths = [random.choice([1, 2, 5, 13]) for _ in range(2)]
        ids = [random.choices(range(VOCAB), k=length) for length in lengths]
        rows = [random.choice([None, [], [length - 1], list(range(0, length, 2))]) for length in lengths]
        edited = random.choices(list(model.graph.boxes), k=random.choice([0, 0, 1]))
        yield random.choices(model.paths, k=random.choice([1, 1, 2, 6])), edited, ids, rows


def results(model, steps, cached, edit):
    caches = [model._backend.new_cache(1) if cached else None for _ in range(2)]
    for paths, edited, ids, rows in steps:
        edits = [dict.fromkeys(edited, edit), {}]
        spans = [Span(one, None, *rest) for one, *rest in zip(ids, caches, rows, edits, strict=True)]
        for values in model._backend.run(spans, paths):
            yield from values.items()


@accepts_at_least(0.25)
@fewer
@given(st.randoms(use_true_random=True))
@example(Random(52))  # attention inside the head, with a cache
@example(Random(64090624784))  # V, which PyTorch computes before the scores, is the last that is wanted
def test_any_tree_is_refused_or_runs_as_in_pytorch(random):
    if not (architecture := tree_or_none(random)):
        return
    weights, steps = lively_weights(architecture), list(some_steps(random, architecture))
    cached = architecture.causal and random.random() < 0.5
    native, torch = (
        results(
            cutaway.create(architecture, weights, backend=backend, threads=1),
            *(steps, cached, lambda value, positions: value / 2),
        )
        for backend in ("native", "torch")
    )
    for (path, ours), (_, theirs) in zip(native, torch, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-3, rtol=1e-3, err_msg=path, strict=True)


@accepts_at_least(0.25)
@fewer
@given(st.randoms(use_true_random=True), st.sampled_from(ODD), st.sampled_from(["exact", "int8"]))
def test_weights_and_edits_that_are_not_numbers_give_values_of_the_right_shape(random, odd, precision):
    if not (architecture := tree_or_none(random)):
        return
    weights, steps = lively_weights(architecture), list(some_steps(random, architecture))
    sound = cutaway.create(architecture, weights, threads=1)
    for weight in random.choices(list(weights.values()), k=2):
        weight.flat[:: random.choice([1, 3, 50])] = odd
    with np.errstate(all="ignore"):
        damaged = cutaway.create(architecture, weights, precision=precision, threads=random.choice([1, 1, 3]))
        shapes = [
            [
                value.shape
                for _, value in results(model, steps, architecture.causal, lambda value, at: value * odd)
            ]
            for model in (sound, damaged)
        ]
    assert shapes[0] == shapes[1]


MODEL = cutaway.create(every_kind(), threads=1)
whole = st.integers(-2, CONTEXT + 1) | st.sampled_from([2**31, 2**63, -(2**63), 2**70])
anything = whole | st.sampled_from([None, True, 0.5, np.nan, "1", [[1]], [], np.zeros((2, 2))])
lists = (
    st.lists(st.integers(0, 1), min_size=1, max_size=3)
    | st.lists(whole, max_size=3)
    | st.lists(anything, max_size=2)
)
paths = st.sampled_from([*MODEL.architecture.paths, "**", "*.weights[1]", "*.q[9]", "", "[", "**.**.["])


@accepts_at_least(0.08)
@given(lists, st.none() | lists, paths, paths, st.just(1) | anything, st.just(2) | anything, st.booleans())
def test_any_arguments(ids, segments, path, edited, value, number, keeps):
    tasks = (
        lambda: MODEL.trace(ids, path, segments=segments),
        lambda: MODEL.trace([1, 2], path, edits={edited: value}),
        lambda: MODEL.trace([1, 2], path, edits={edited: lambda old: old if keeps else value}),
        lambda: MODEL.generate(ids, max_tokens=number, top_k=value),
        lambda: MODEL.perplexity([1, 2, 3], window=number, stride=value),
        lambda: MODEL.lens([1, 2], number, positions=value, paths=path),
        lambda: cutaway.create(MODEL.architecture, threads=number, seed=value),
    )
    for index, task in enumerate(tasks):
        with refused_or_done(f"task {index}"), np.errstate(all="ignore"):
            assert task() is not None


def test_a_cache_that_is_changed_during_a_step_cannot_be_overrun():
    cache = MODEL._backend.new_cache(16)

    def meddle(value, positions):
        cache.length = CONTEXT
        return value

    (values,) = MODEL._backend.run([Span([1, 2, 3], cache=cache, edits={"0.norm": meddle})], ["head"])
    assert np.array_equal(values["head"], MODEL.logits([1, 2, 3])) and cache.length == 3
