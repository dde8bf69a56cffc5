"""Over random Recipes: native equals PyTorch, and neither depends on how its work is cut up."""

from unittest import mock

import numpy as np
import pytest
import torch
from engines import ENGINES, assert_same, backend_for
from hypothesis import given, settings
from hypothesis import strategies as st
from recipes import PLACEMENTS, recipes

import cutaway
from cutaway.architecture.shapes import TOKENS, sizes
from cutaway.backends.native import _core
from cutaway.backends.protocol import Span


def sequence(recipe, length, seed=0):
    random = np.random.default_rng(seed)
    return random.integers(0, recipe.vocab, length).tolist(), random.integers(
        0, recipe.segments or 1, length
    ).tolist()


@pytest.mark.parametrize("placement", PLACEMENTS)
@settings(max_examples=25)
@given(data=st.data())
def test_native_equals_pytorch_at_every_path_fused_and_unfused(placement, data):
    recipe = data.draw(recipes(norm_placement=placement))
    length = data.draw(st.sampled_from([1, 5, 17, 70]))
    rows = data.draw(st.none() | st.sets(st.integers(0, length - 1), max_size=3).map(sorted))
    spans = [Span(*sequence(recipe, length), rows=rows), Span(*sequence(recipe, 3, seed=1))]
    reference = backend_for(recipe)
    graph, paths = reference.architecture.graph, reference.architecture.paths
    expected = reference.run(spans, paths)
    for path in paths:
        assert expected[0][path].shape == sizes(
            graph.box(path).shape, length if rows is None else len(rows), length
        )
    few = data.draw(st.lists(st.sampled_from(paths), min_size=1, max_size=3))
    for backend in [reference, *(backend_for(recipe, isa) for isa in _core.instruction_sets())]:
        for wanted in (paths, paths[-1:], few):  # everything unfused, everything fused, and a mix
            for values, truth in zip(backend.run(spans, wanted), expected, strict=True):
                for path in wanted:
                    np.testing.assert_allclose(values[path], truth[path], atol=2e-4, rtol=1e-4, err_msg=path)


@settings(max_examples=4)
@given(recipe=recipes(experts=5, head="classify", layers=1), rows=st.sampled_from([None, [7]]))
def test_any_box_of_a_mixture_can_be_observed_beside_a_pooled_head(recipe, rows):
    reference, native = backend_for(recipe), backend_for(recipe, _core.instruction_sets()[0])
    span = Span(*sequence(recipe, 40), rows=rows)
    for path in reference.architecture.graph.match("blocks.0.ffn.**"):
        (ours,), (expected,) = (backend.run([span], [path, "head"]) for backend in (native, reference))
        for name in (path, "head"):
            np.testing.assert_allclose(ours[name], expected[name], atol=2e-4, err_msg=path)


@pytest.mark.parametrize(("engine", "precision"), [*ENGINES, ("torch", "exact")])
@settings(max_examples=25)
@given(recipe=recipes(causal=True), cuts=st.sets(st.integers(1, 49), max_size=6))
def test_a_full_pass_equals_chunks_and_single_tokens_through_a_cache(engine, precision, recipe, cuts):
    backend, (ids, segments) = backend_for(recipe, engine, precision), sequence(recipe, 54)
    path = "head" if backend.architecture.head_is_per_token and recipe.head != "none" else "blocks"
    cache = backend.new_cache(20)  # too small, so that it has to grow
    for part in cache.parts if engine != "torch" else ():
        part.numbers[:] = np.nan  # what was never written must never be read
    ends = [*sorted(cuts), 50, 51, 52, 53, 54]
    parts = [
        Span(ids[start:end], segments[start:end], cache, whole_length=54)
        for start, end in zip([0, *ends], ends, strict=False)
    ]
    with mock.patch.object(torch.Tensor, "new_empty", lambda like, *shape: like.new_full(shape, torch.nan)):
        chunked = np.concatenate([backend.run([part], [path])[0][path] for part in parts])
    assert_same(engine, chunked, backend.run([Span(ids, segments)], [path])[0][path])
    kinds = {layer.kind for layer in backend.architecture.cache}
    for shared in (0, ends[0], 53):
        assert cache.can_rewind(shared) or kinds != {"growing"}
        if cache.can_rewind(shared):
            rest = Span(ids[shared:], segments[shared:], cache.copy(shared, 30))
            assert_same(engine, backend.run([rest], [path])[0][path], chunked[shared:])
    assert cache.length == 54


@pytest.mark.parametrize(("engine", "precision"), [*ENGINES, ("torch", "exact")])
@settings(max_examples=25)
@given(recipe=recipes(), lengths=st.lists(st.integers(1, 40), min_size=2, max_size=4))
def test_a_sequence_is_the_same_in_a_batch_alone_and_on_any_threads(engine, precision, recipe, lengths):
    together, apart = (
        backend_for(recipe, engine, precision, threads) for threads in (2 if engine == "torch" else 3, 1)
    )
    path = together.architecture.paths[-1]
    spans = [Span(*sequence(recipe, length, seed)) for seed, length in enumerate(lengths)]
    last_only = [Span(span.ids, span.segments, rows=[len(span.ids) - 1]) for span in spans]
    for span, whole, last in zip(
        spans, together.run(spans, [path]), together.run(last_only, [path]), strict=True
    ):
        alone = apart.run([span], [path])[0][path]
        assert_same(engine, whole[path], alone)
        assert_same(
            engine, last[path], alone[-1:] if TOKENS in together.architecture.graph.box(path).shape else alone
        )


@pytest.mark.parametrize(("engine", "precision"), ENGINES)
@settings(max_examples=10)
@given(recipe=recipes())
def test_observing_every_box_changes_no_bit(engine, precision, recipe):
    backend, span = backend_for(recipe, engine, precision), Span(*sequence(recipe, 45))
    paths = backend.architecture.paths
    assert_same(
        engine, backend.run([span], paths)[0][paths[-1]], backend.run([span], paths[-1:])[0][paths[-1]]
    )


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize(
    ("ids", "segments", "message"),
    [
        ([], None, "no tokens"),
        ([9], None, "token id 9 is out of range"),
        ([-1], None, "token id -1 is out of range"),
        ([1] * 5, None, "5 tokens, but .* holds 4"),
        ([1, 2], [0], "2 tokens but 1 segment ids"),
        ([1], [2], "segment id 2 is out of range"),
        ([1.5], None, "whole numbers"),
        ([[1], [2, 3]], None, "whole numbers"),
    ],
)
def test_bad_ids_never_reach_a_backend(backend, ids, segments, message):
    with pytest.raises(cutaway.CutawayError, match=message):
        cutaway.create("tiny-bert:vocab=9,context=4,layers=1", backend=backend).logits(ids, segments=segments)
