"""The kinds of cache: windows that stop growing, latents, states, and LongRoPE's change of angles."""

import numpy as np
import pytest
import torch
from engines import assert_same, backend_for
from oracle import RECENT, some_ids, their_logits, tiny
from recipes import lively_weights

import cutaway
from cutaway.backends.native import _core
from cutaway.backends.protocol import Span

NATIVE = _core.instruction_sets()[0]
SMALL = "tiny-llama:layers=2,width=24,heads=2,kv_heads=1,ffn_width=20,vocab=67,context=400,tied=false"
KINDS = {
    "window": "attention.window=20",
    "chunks": "attention.window=20,attention.chunked=true",
    "mixed": "attention.window=20,pattern=local+global",
    "latent": "latent.rank=6",
    "latent window": "latent.rank=6,attention.window=20",
    "state": "pattern=linear",
    "hybrid": "pattern=linear+global",
    "longrope": "rope.scaling=longrope,rope.factor=4,rope.original_context=50",
}
everywhere = pytest.mark.parametrize("engine", [NATIVE, "torch"])
every_kind = pytest.mark.parametrize("kind", KINDS)


def described(kind):
    return cutaway.describe(f"{SMALL}:{KINDS[kind]}")


def model_of(kind, engine, **options):
    architecture, backend = described(kind), "torch" if engine == "torch" else "native"
    return cutaway.create(architecture, lively_weights(architecture), backend=backend, **options)


def uncached(model, ids, count, **options):
    """Greedy decoding, with a whole pass for each token."""
    ids = list(ids)
    for _ in range(count):
        ids.append(int(model.trace(ids, "head", **options)["head"][-1].argmax()))
    return ids[-count:]


@everywhere
@pytest.mark.parametrize("kind", ["window", "chunks", "latent window", "state"])
def test_a_cache_stops_growing_and_still_gives_a_whole_passs_logits(engine, kind):
    backend, ids = backend_for(described(kind).recipe, engine), some_ids(400)
    cache, sizes, rows = backend.new_cache(8), [], []
    for start, end in [(0, 150), *((at, at + 1) for at in range(150, 400))]:
        rows.append(backend.run([Span(ids[start:end], cache=cache)], ["head"])[0]["head"])
        sizes.append(cache.nbytes)
    assert_same(engine, np.concatenate(rows), backend.run([Span(ids)], ["head"])[0]["head"])
    assert len(set(sizes[1:])) == 1  # the room that the long first step took is given back
    assert sizes[-1] <= backend.architecture.cache_bytes(400) * (1 if kind == "state" else 64 / 20)


@everywhere
def test_latent_attention_keeps_only_its_latents(engine):
    backend = backend_for(described("latent").recipe, engine)
    cache = backend.new_cache(64)
    backend.run([Span(some_ids(64), cache=cache)], ["head"])
    assert cache.nbytes == 2 * 64 * (6 + 6) * 4  # layers, tokens, the latent and the shared key, bytes


@everywhere
@pytest.mark.parametrize("kind", ["window", "chunks", "latent", "latent window", "hybrid"])
def test_every_box_of_a_cached_step_has_its_value_in_a_whole_pass(engine, kind):
    backend, ids = backend_for(described(kind).recipe, engine), some_ids(130)
    # Before the mask, the scores of keys that a window has dropped are not known.
    paths = [path for path in backend.architecture.paths if not path.endswith("scores") or kind == "latent"]
    cache = backend.new_cache(8)
    for start in range(0, 120, 20):
        backend.run([Span(ids[start : start + 20], cache=cache)], [])
    _, late = backend.run([Span(ids[:7]), Span(ids[120:], cache=cache, rows=[2, 9])], paths)
    (whole,) = backend.run([Span(ids, rows=[122, 129])], paths)
    for path in paths:
        np.testing.assert_allclose(late[path], whole[path], atol=1e-4 * (engine == "torch"), err_msg=path)


@everywhere
@every_kind
def test_generating_equals_a_whole_pass_for_each_token(engine, kind):
    model, prompts = model_of(kind, engine), [some_ids(length, length) for length in (3, 45, 70)]
    for prompt, done in zip(prompts, model.generate(prompts, max_tokens=40, temperature=0), strict=True):
        assert done.token_ids == uncached(model, prompt, 40)


@everywhere
@every_kind
def test_a_beams_log_probabilities_are_those_of_whole_passes(engine, kind):
    model, prompt = model_of(kind, engine), some_ids(40)
    scheduler = model.scheduler()
    scheduler.add(search := scheduler.prepare(prompt, beams=3, max_tokens=60, top_logprobs=0))
    while scheduler.running:
        scheduler.step()
    assert len(search.token_ids) == 60
    for count in (0, 10, 11, 35, 59):
        logits = torch.tensor(model.logits(prompt + search.token_ids[:count])[-1])
        expected = logits.log_softmax(-1)[search.token_ids[count]].item()
        assert search.log_probs[count].log_prob == pytest.approx(expected, abs=1e-4)


@everywhere
@every_kind
def test_a_prefix_is_reused_only_where_the_cache_can_go_on_from_it(engine, kind):
    model, first = model_of(kind, engine), some_ids(30)
    scheduler, reused = model.scheduler(step_tokens=16, keep=4), []

    def reply(prompt, count):
        scheduler.add(generation := scheduler.prepare(prompt, max_tokens=count, temperature=0))
        while scheduler.running:
            scheduler.step()
        assert generation.token_ids == uncached(model, prompt, count)
        reused.append(generation.reused_tokens)
        return prompt + generation.token_ids

    second = reply([*reply(first, 10), 5, 6], 3)
    reply(second + some_ids(100, 1), 2)  # it is past LongRoPE's length, and the cache was not
    reply([*first[:20], 7, 8], 2)
    goes_back = 20 if kind in ("latent", "longrope") else 0
    assert reused == [0, 39, 0 if kind == "longrope" else 44, goes_back * (kind != "longrope")]


@everywhere
@pytest.mark.parametrize("kind", ["window", "chunks", "mixed", "latent window"])
def test_a_copy_goes_on_only_from_tokens_that_it_was_given(engine, kind):
    """The rest of its memory may still hold another sequence's keys and values."""
    backend, ids = backend_for(described(kind).recipe, engine), some_ids(44)
    original, stranger = backend.new_cache(48), backend.new_cache(48)
    backend.run([Span(ids, cache=original), Span(some_ids(44, 1), cache=stranger)], [])
    del stranger
    twin, (whole,) = original.copy(44, 48), backend.run([Span(ids)], ["head"])
    assert twin.can_rewind(43) or engine == "torch"
    for length in filter(twin.can_rewind, range(43, 0, -1)):
        twin.truncate(length)
        (values,) = backend.run([Span([ids[length]], cache=twin)], ["head"])
        assert_same(engine, values["head"][0], whole["head"][length])


@everywhere
@pytest.mark.parametrize("path", ["blocks.0.attn.kv_norm", "blocks.0.attn.k_joined[1]", "blocks.1.attn.v"])
def test_an_edit_of_a_latent_or_of_what_is_made_from_it_lasts_through_the_cache(engine, path):
    model, prompt = model_of("latent", engine), some_ids(9)
    edits = {path: lambda value, positions: value * np.cos(positions)[:, None]}
    edited = model.generate(prompt, max_tokens=20, temperature=0, edits=edits).token_ids
    assert edited == uncached(model, prompt, 20, edits=edits) != uncached(model, prompt, 20)


@everywhere
def test_a_state_that_an_interrupted_step_has_changed_is_not_used(engine):
    backend = backend_for(described("state").recipe, engine)
    cache = backend.new_cache(8)
    backend.run([Span([1, 2, 3], cache=cache)], ["head"])

    def interrupt(value, positions):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        backend.run([Span([4], cache=cache, edits={"blocks.0.ffn_add": interrupt})], ["head"])
    with pytest.raises(cutaway.CutawayError, match="interrupted"):
        backend.run([Span([4], cache=cache)], ["head"])
    cache.truncate(0)
    again, fresh = backend.run([Span([5, 6], cache=cache), Span([5, 6])], ["head"])
    assert_same(engine, again["head"], fresh["head"])


@pytest.mark.parametrize("family", [family for family in RECENT if family != "modernbert"])
def test_each_recent_family_generates_transformers_tokens_and_is_the_same_in_chunks(tmp_path, family):
    theirs, prompt = tiny(tmp_path, family, eos_token_id=None), some_ids(8)
    expected = theirs.generate(torch.tensor([prompt]), do_sample=False, max_new_tokens=36)[0, 8:].tolist()
    models = [cutaway.load(tmp_path, backend=backend) for backend in ("native", "torch")]
    for model in models:
        assert model.generate(prompt, max_tokens=36, temperature=0).token_ids == expected
    native, reference = (model._backend for model in models)
    ids, paths = some_ids(), native.architecture.paths
    (_, whole), (truth,) = native.run([Span(ids[:5]), Span(ids)], paths), reference.run([Span(ids)], paths)
    for path in paths:
        np.testing.assert_allclose(whole[path], truth[path], atol=2e-4, rtol=1e-4, err_msg=path)
    cache = native.new_cache(4)
    chunks = (
        Span(ids[start:end], cache=cache, whole_length=48) for start, end in [(0, 9), (9, 10), (10, 48)]
    )
    chunked = np.concatenate([native.run([chunk], ["head"])[0]["head"] for chunk in chunks])
    assert np.array_equal(chunked, whole["head"])


@pytest.mark.parametrize("backend", ["native", "torch"])
def test_longrope_turns_each_sequence_by_its_own_length(tmp_path, backend):
    theirs, model = tiny(tmp_path, "phi3"), cutaway.load(tmp_path, backend=backend)
    spans = [Span(some_ids(length)) for length in (23, 24, 25)]  # it changes its factors after 24
    results = [values["head"] for values in model._backend.run(spans, ["head"])]
    for span, logits in zip(spans, results, strict=True):
        np.testing.assert_allclose(logits, their_logits(theirs, span.ids), atol=2e-4)
    assert np.abs(results[2][:24] - results[1]).max() > 0.01
