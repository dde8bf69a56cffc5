"""Generation: limits, batches, streams, stop strings and end tokens."""

import numpy as np
import pytest
import tokenizers
import torch
from oracle import edit_json, pretrained, real, tiny
from recipes import PLACEMENTS, lively_weights

import cutaway
from cutaway import CutawayError
from cutaway.tasks.generation.streaming import TextStream

ONCE = "Once upon a time"


def small(changes="", **options):
    architecture = cutaway.describe(f"tiny-gpt:layers=2,width=32,context=600,{changes}")
    return cutaway.create(architecture, lively_weights(architecture), tokenizer="gpt2", **options)


@pytest.fixture(scope="module")
def short():
    return cutaway.create("tiny-gpt:layers=1,width=8,context=16", tokenizer="gpt2")


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("placement", PLACEMENTS)
def test_streamed_batched_and_uncached_runs_all_give_one_text(placement, backend):
    """Random weights choose any token, so many are pieces of a character."""
    model = small(f"norm_placement={placement}", backend=backend)
    prompts, options = (
        ["Hi", "word " * 530, "", ONCE],
        {"max_tokens": 12, "seed": 3, "repetition_penalty": 1.3},
    )
    alone = [model.generate(prompt, **options) for prompt in prompts]
    assert model.generate(prompts, **options) == alone
    assert ["".join(model.stream(prompt, **options)) for prompt in prompts] == [done.text for done in alone]
    assert [done.text for done in alone] == [model.detokenize(done.token_ids) for done in alone]
    ids = model.tokenize(ONCE)
    for _ in range(5):
        ids.append(int(model.logits(ids)[-1].argmax()))
    assert model.generate(ONCE, max_tokens=5, temperature=0).token_ids == ids[-5:]


def test_more_prompts_than_run_at_once_keep_their_order(short):
    prompts = [[index] * (1 + index % 5) for index in range(70)]
    assert short.generate(prompts, seed=1) == [short.generate(prompt, seed=1) for prompt in prompts]


def test_a_seed_repeats_and_its_absence_does_not(short):
    assert short.generate("a", seed=1) == short.generate("a", seed=1) != short.generate("a", seed=2)
    assert short.generate("a") != short.generate("a")


def test_the_repetition_penalty_is_transformers():
    theirs, tokenizer = pretrained("distilbert/distilgpt2", "next-token")
    ids = tokenizer("the the the cat").input_ids
    expected = theirs.generate(
        torch.tensor([ids]), max_new_tokens=15, do_sample=False, repetition_penalty=1.4
    )
    assert (
        real("distilgpt2").generate(ids, max_tokens=15, temperature=0, repetition_penalty=1.4).token_ids
        == expected[0, 4:].tolist()
    )


def test_an_empty_prompt_starts_from_the_start_token(short):
    assert short.generate("", seed=0) == short.generate([50256], seed=0)


def test_the_context_is_checked_first_with_its_numbers(short):
    assert len(short.generate([1] * 15).token_ids) == 1
    assert len(short.generate([1] * 12, max_tokens=4).token_ids) == 4
    assert short.generate([1] * 16, max_tokens=0).token_ids == []
    for length, options, message in [
        (16, {}, "16 tokens, but .* holds 16, which leaves no room"),
        (17, {}, "17 tokens, but .* holds 16. Shorten it"),
        (12, {"max_tokens": 5}, "12 tokens and 5 more .* at most 4"),
    ]:
        with pytest.raises(CutawayError, match=message):
            short.stream([1] * length, **options)


def test_truncating_slides_the_window_and_rebuilds_the_cache():
    architecture = cutaway.describe("tiny-gpt:layers=1,context=8,vocab=50")
    model = cutaway.create(architecture, lively_weights(architecture))
    window, expected = list(range(12, 20)), []
    for _ in range(20):
        expected.append(int(model.logits(window)[-1].argmax()))
        window = [*window, expected[-1]][-4 if len(window) == 8 else 0 :]
    assert model.generate(range(20), max_tokens=20, temperature=0, truncate=True).token_ids == expected


def test_any_end_token_of_the_generation_config_stops_it(tmp_path):
    tiny(tmp_path, "llama")
    free = cutaway.load(tmp_path).generate([5], max_tokens=9, seed=0, ignore_eos=True).token_ids
    edit_json(tmp_path / "generation_config.json", eos_token_id=[2, free[3]], temperature=9.0)
    done = cutaway.load(tmp_path).generate([5], max_tokens=9, seed=0)
    assert (done.token_ids, done.finish_reason) == (free[: free.index(free[3]) + 1], "stop")


def test_a_stop_string_counts_only_in_new_text():
    model, options = real("distilgpt2"), {"max_tokens": 20, "temperature": 0}
    whole = model.generate(ONCE, **options)
    stop = whole.text[12:19]
    cut = model.generate(ONCE, stop=["Once", stop], **options)
    assert (cut.text, cut.finish_reason, whole.finish_reason) == (
        whole.text[: whole.text.index(stop)],
        "stop",
        "length",
    )


def test_the_start_of_a_stop_string_is_not_lost_when_the_end_token_follows(short):
    (own,) = short.tokenize("own")
    forced = {"temperature": 0, "logit_bias": {own: 100, 50256: 99}, "presence_penalty": 2, "stop": "own fox"}
    done = short.generate("a", **forced)
    assert (done.token_ids, done.text, done.finish_reason) == ([own, 50256], "own", "stop")
    assert "".join(short.stream("a", **forced)) == "own"


def test_a_module_that_was_cast_still_gives_float32_logits_to_sample_from():
    model = cutaway.create("tiny-gpt:layers=1,vocab=9", backend="torch")
    model.module.bfloat16()
    assert model.logits([1, 2]).dtype == np.float32
    assert len(model.generate([1, 2], max_tokens=3, temperature=1e-8).token_ids) == 3


def test_rows_of_a_padded_vocabulary_are_never_chosen():
    architecture = cutaway.describe("tiny-gpt:layers=1,width=8,vocab=50304,tied=false")
    weights = lively_weights(architecture)
    weights["head.unembed.weight"][50257:] *= 100
    done = cutaway.create(architecture, weights, tokenizer="gpt2").generate(
        "a", max_tokens=30, top_p=1, seed=0
    )
    assert max(done.token_ids) < 50257


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"temperature": -1}, "`temperature` must be a number of at least 0"),
        ({"temperature": 10**400}, "`temperature` must be a number of at least 0"),
        ({"temperature": float("nan")}, "temperature"),
        ({"top_p": 1.5}, "`top_p` must be a number from 0 to 1"),
        ({"top_k": -2}, "top_k"),
        ({"seed": -1}, "seed"),
        ({"max_tokens": 1.5}, "max_tokens"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"stop": [""]}, "stop string"),
        ({"max_new_tokens": 3}, "Did you mean max_tokens"),
    ],
)
def test_a_bad_option_is_named(short, options, message):
    with pytest.raises(CutawayError, match=message):
        short.generate("a", **options)


def streamed(name, prompt, text, stops=(), drop=0):
    tokenizer = real(name)._runner.tokenizer
    before, whole = (tokenizer.encode(part, special=False).ids for part in (prompt, prompt + text))
    stream, pieces = TextStream(tokenizer.decode, before, stops), []
    for token in whole[len(before) : len(whole) - drop]:
        if not stream.stopped:
            pieces.append(stream.push(token))
    return [*pieces, stream.flush()]


@pytest.mark.parametrize(
    ("name", "text"),
    [("gpt2", " 🦙 歪"), ("gpt2", " x != y , isn 't"), ("bert-base-cased", " damnation , x")],
)
def test_a_stream_keeps_characters_and_spaces_whole(name, text):
    assert "".join(streamed(name, "So", text)) == text


def test_a_character_that_is_cut_off_is_flushed_once():
    assert "".join(streamed("gpt2", "So", " a🦙", drop=1)) == " a\N{REPLACEMENT CHARACTER}"


@pytest.mark.parametrize(
    ("stops", "pieces"),
    [
        (["own fox"], [" quick", " br", "", ""]),
        (["own fig"], [" quick", " br", "own fox", ""]),
        (["fox jumps"], [" quick", " brown", " ", "fox"]),
        (["fox", "n fo"], [" quick", " brow", "", ""]),
    ],
)
def test_only_what_may_begin_a_stop_string_is_held_back(stops, pieces):
    assert streamed("gpt2", "The", " quick brown fox", stops) == pieces


@pytest.mark.parametrize("prompt", ["a", "a🦙🦙", "歪🦙", "歪歪歪"])
def test_a_sentencepiece_style_stream_keeps_spaces_and_runs_of_bytes(prompt):
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": 256, "a": 257}
    core = tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [], byte_fallback=True))
    steps = tokenizers.decoders
    core.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
    )
    for text, drop, expected in [("🦙🦙▁a", 0, "🦙🦙 a"), ("▁a", 0, " a"), ("🦙🦙", 2, "🦙\ufffd\ufffd")]:
        stream, ids = TextStream(core.decode, core.encode(prompt).ids, []), core.encode(text).ids
        assert "".join([*map(stream.push, ids[: len(ids) - drop]), stream.flush()]) == expected


def test_numpy_integers_serve_as_counts(short):
    given = short.generate(np.array([5, 6]), max_tokens=np.int64(3), top_k=np.uint32(4), seed=np.int8(1))
    assert given == short.generate([5, 6], max_tokens=3, top_k=4, seed=1)
