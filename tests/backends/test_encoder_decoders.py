"""Over random encoder-decoders: native equals PyTorch, and the source is encoded once and shared."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from engines import ENGINES, assert_same, backend_for
from hypothesis import given, settings
from hypothesis import strategies as st
from recipes import encoder_decoders

import cutaway
from cutaway import CutawayError
from cutaway import nodes as n
from cutaway.architecture.shapes import sizes
from cutaway.backends.native import _core
from cutaway.backends.protocol import Span

EVERY_ENGINE = pytest.mark.parametrize(("engine", "precision"), [*ENGINES, ("torch", "exact")])
TINY = "tiny-transformer:layers=2,encoder.layers=1,vocab=19,context=40"


def pair(recipe, target, source, seed=0, **more):
    random = np.random.default_rng(seed)
    ids, source = (random.integers(0, recipe.vocab, length).tolist() for length in (target, source))
    return Span(ids, source=source, **more)


@settings(max_examples=30)
@given(data=st.data())
def test_native_equals_pytorch_at_every_path_fused_and_unfused(data):
    recipe = data.draw(encoder_decoders())
    target, source = (data.draw(st.sampled_from([1, 5, 17, 70])) for _ in range(2))
    rows = data.draw(st.none() | st.sets(st.integers(0, target - 1), max_size=3).map(sorted))
    spans = [pair(recipe, target, source, rows=rows), pair(recipe, 3, 9, seed=1)]
    reference = backend_for(recipe)
    graph, paths = reference.architecture.graph, reference.architecture.paths
    expected = reference.run(spans, paths)
    for path in paths:
        lengths = target if rows is None else len(rows), target, source
        assert expected[0][path].shape == sizes(graph.box(path).shape, *lengths)
    few = data.draw(st.lists(st.sampled_from(paths), min_size=1, max_size=3))
    for backend in [reference, *(backend_for(recipe, isa) for isa in _core.instruction_sets())]:
        for wanted in (paths, paths[-1:], ["encoder"], few):
            for values, truth in zip(backend.run(spans, wanted), expected, strict=True):
                for path in wanted:
                    np.testing.assert_allclose(values[path], truth[path], atol=2e-4, rtol=1e-4, err_msg=path)


@EVERY_ENGINE
@settings(max_examples=10)
@given(recipe=encoder_decoders(head="next-token"), cuts=st.sets(st.integers(1, 35), max_size=4))
def test_a_full_pass_equals_chunks_through_a_cache_beside_new_sources(engine, precision, recipe, cuts):
    backend, whole = backend_for(recipe, engine, precision), pair(recipe, 38, 21)
    cache, ends, parts = backend.new_cache(4), [*sorted(cuts), 36, 37, 38], []
    for start, end in zip([0, *ends], ends, strict=False):
        # Only the first step has the source. Each step also has a newcomer, whose source is still to be read.
        own = Span(whole.ids[start:end], cache=cache, source=None if start else whole.source, whole_length=38)
        newcomer = pair(recipe, 2, 1 + end, seed=end)
        ours, theirs = backend.run([own, replace(newcomer, cache=backend.new_cache(2))], ["head"])
        assert_same(engine, theirs["head"], backend.run([newcomer], ["head"])[0]["head"])
        parts.append(ours["head"])
    expected = backend.run([whole], ["head"])[0]["head"]
    assert_same(engine, np.concatenate(parts), expected)
    back = ends[0] if cache.can_rewind(ends[0]) else 0
    rest = Span(whole.ids[back:], cache=cache.copy(back, 1))
    assert_same(engine, backend.run([rest], ["head"])[0]["head"], expected[back:])


@EVERY_ENGINE
@settings(max_examples=5)
@given(recipe=encoder_decoders(head="next-token"), shared=st.integers(1, 35))
def test_a_cache_that_follows_another_equals_it(engine, precision, recipe, shared):
    backend, whole = backend_for(recipe, engine, precision), pair(recipe, 38, 5)
    leader = backend.new_cache(38)
    backend.run([replace(whole, ids=whole.ids[:shared], cache=leader, whole_length=38)], [])
    follower = leader.copy(shared, shared)
    backend.run([Span([0, 0], cache=follower), Span(whole.ids[shared:-1], cache=leader, whole_length=38)], [])
    follower.follow(leader, shared)
    (last,) = backend.run([Span(whole.ids[-1:], cache=follower)], ["head"])
    assert_same(engine, last["head"], backend.run([whole], ["head"])[0]["head"][-1:])


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_the_source_is_encoded_once_and_copies_of_a_cache_share_it(backend):
    model, calls = cutaway.create(TINY, backend=backend), []
    edits = {
        path: lambda value: calls.append(len(value)) or value for path in ("encoder", "blocks.1.cross.key")
    }
    model.generate([3, 4, 5, 6, 7], beams=3, max_tokens=6, edits=edits)
    assert calls == [5, 5]
    cache = model._backend.new_cache(1)
    model._backend.run([Span([1], cache=cache, source=[2] * 32)], [])
    twin = cache.copy(1, 1)
    if backend == "native":
        assert twin.source is cache.source
        assert cache.source.nbytes == model.architecture.cache_bytes(0, 32) == 2 * 2 * 32 * 128 * 4
    else:
        assert twin.source("blocks.0.cross.mix")[0] is cache.source("blocks.0.cross.mix")[0]
    with pytest.raises(CutawayError, match="runs only in a sequence's first step"):
        model._backend.run([Span([1], cache=twin)], ["encoder"])


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_an_edit_of_the_encoders_output_is_all_that_the_decoder_knows_of_the_source(backend):
    model = cutaway.create(TINY, backend=backend)
    other = model.trace([7, 8, 9], "encoder", target=[1])["encoder"]
    patched = model.trace([3, 4, 5], "head", target=[1, 2], edits={"encoder": other})["head"]
    np.testing.assert_allclose(patched, model.logits([7, 8, 9], target=[1, 2]), atol=1e-6)
    assert np.abs(patched - model.logits([3, 4, 5], target=[1, 2])).max() > 1e-4


def test_the_module_takes_a_batch_of_padded_sources():
    model = cutaway.create(TINY, backend="torch")
    source, padding = torch.tensor([[3, 4, 5], [6, 7, 0]]), torch.tensor([[0, 0, 0], [0, 0, 1]])
    logits = model.module(torch.tensor([[1, 2], [1, 8]]), source=source, source_documents=padding).detach()
    np.testing.assert_allclose(logits[0], model.logits([3, 4, 5], target=[1, 2]), atol=1e-5)
    np.testing.assert_allclose(logits[1], model.logits([6, 7], target=[1, 8]), atol=1e-5)
    with pytest.raises(CutawayError, match="has an encoder, so it needs a `source`"):
        model.module(source)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize(
    ("name", "source", "target", "message"),
    [
        (TINY, [1] * 41, [1], "The source has 41 tokens, but the encoder of .* holds 40"),
        (TINY, [1], [1] * 41, "The target has 41 tokens, but .* holds 40"),
        (TINY, [], [1], "The source has no tokens"),
        (TINY, [19], [1], "token id 19 is out of range"),
        (TINY, [1], [19], "token id 19 is out of range"),
        ("tiny-gpt:vocab=19", [1], [1], r"has 0 encoder layers: all of its layers \(4\)"),
    ],
)
def test_a_bad_source_or_target_is_refused_with_its_numbers(backend, name, source, target, message):
    with pytest.raises(CutawayError, match=message):
        cutaway.create(name, backend=backend).logits(source, target=target)


def _cross(stages=None):
    arms = (n.SplitHeads(name, 2, 4) for name in "qkv")
    return n.Named(
        "cross", n.Chain(n.Attention(*arms, 0.5, stages=stages, cross=True), n.MergeHeads("merge"))
    )


_EMBED = n.Named("embed", n.Lookup("tokens", "tokens", 19, 8))


def test_an_encoder_decoder_composed_by_hand_runs_and_is_saved(tmp_path):
    tree = cutaway.Architecture(n.Chain(n.Encoder(_EMBED), _EMBED, _cross()), 16, "none")
    cutaway.create(tree).save(tmp_path)
    model = cutaway.load(tmp_path)
    weights = model._backend.weights()
    keys = weights["encoder.embed.tokens.weight"][[3, 4, 5], :4]
    shares = np.exp(0.5 * keys @ weights["embed.tokens.weight"][7, :4])
    np.testing.assert_allclose(
        model.hidden([3, 4, 5], target=[7])[0, :4], shares @ keys / shares.sum(), atol=1e-7
    )


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([_EMBED, _cross()], "must be in the decoder, after an Encoder"),
        ([n.Encoder(n.Chain(_EMBED, _cross())), _EMBED], "must be in the decoder, after an Encoder"),
        ([n.Encoder(_EMBED), _EMBED], "Nothing reads the Encoder's output"),
        ([_EMBED, n.Encoder(_EMBED)], "must be the first step"),
        ([n.Encoder(n.Chain(_EMBED, n.Pick("pick", "first"))), _EMBED], "must give source × width"),
        ([n.Encoder(_EMBED), _EMBED, _cross(n.Chain(n.Alibi("a"), n.Softmax("w")))], "different sequences"),
        (
            [n.Encoder(n.Lookup("t", "tokens", 9, 8, table="embed.tokens")), _EMBED, _cross()],
            "Lookup of 9 × 8",
        ),
    ],
)
def test_two_stacks_that_do_not_fit_together_are_refused(steps, message):
    with pytest.raises(CutawayError, match=message):
        cutaway.Architecture(n.Chain(*steps), 16, "none")
