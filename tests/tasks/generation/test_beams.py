"""Beam search, and the rules that ban or force tokens, against transformers."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from oracle import edit_json, pretrained, real, some_ids, tiny

import cutaway
from cutaway import CutawayError

# So many of the 67 tokens end a text that beams often finish at different lengths.
ENDS = [2, 5, 11, 17, 23, 31]
THEIR_NAMES = {
    "beams": "num_beams",
    "max_tokens": "max_new_tokens",
    "min_tokens": "min_new_tokens",
    "no_repeat_ngram": "no_repeat_ngram_size",
}
OPTIONS = st.fixed_dictionaries(
    {"beams": st.integers(1, 5), "max_tokens": st.integers(1, 30)},
    optional={
        "length_penalty": st.sampled_from([-1.0, 0.0, 0.6, 2.0]),
        "min_tokens": st.integers(1, 12),
        "no_repeat_ngram": st.integers(1, 3),
        "repetition_penalty": st.just(1.4),
    },
)


def theirs(model, ids, **options):
    named = {THEIR_NAMES.get(name, name): value for name, value in options.items()}
    if named.get("num_beams") == 1:
        named.pop("length_penalty", None)
    output = model.generate(torch.tensor([ids]), do_sample=False, **named)[0].tolist()
    return output[1:] if model.config.is_encoder_decoder else output[len(ids) :]


@pytest.fixture(scope="module")
def decoder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    reference = tiny(folder, "llama", eos_token_id=ENDS)
    return reference, [cutaway.load(folder, backend=backend) for backend in ("native", "torch")]


@settings(max_examples=60)
@given(options=OPTIONS, length=st.integers(1, 18))
def test_a_decoder_only_model_gives_transformers_tokens(decoder, options, length):
    reference, models = decoder
    ids = some_ids(length, seed=length)
    expected = theirs(reference, ids, **options)
    for model in models:
        assert model.generate(ids, temperature=0, **options).token_ids == expected


@pytest.mark.parametrize("family", ["t5", "bart", "marian"])
@pytest.mark.parametrize(
    "config",
    [
        {},
        {"num_beams": 3, "early_stopping": True, "length_penalty": 2.0, "min_length": 6, "max_length": 25},
        {"num_beams": 4, "early_stopping": "never", "no_repeat_ngram_size": 2, "max_new_tokens": 22},
        {
            "num_beams": 2,
            "forced_bos_token_id": 7,
            "forced_eos_token_id": 2,
            "max_length": 9,
            "min_length": 9,
        },
        {"num_beams": 4, "renormalize_logits": True, "bad_words_ids": [[one] for one in range(2, 67, 3)]},
        {"bad_words_ids": [[one, one] for one in range(4, 67)], "begin_suppress_tokens": list(range(40))},
        {"suppress_tokens": list(range(30, 67)), "forced_bos_token_id": 9, "repetition_penalty": 1.5},
    ],
)
def test_an_encoder_decoder_decodes_as_its_generation_config_says(family, config, tmp_path):
    reference = tiny(tmp_path, family)
    config = {"forced_eos_token_id": None, "max_length": 30, "eos_token_id": ENDS} | config
    edit_json(tmp_path / "generation_config.json", **config)
    reference.generation_config.update(**config)
    sources = [some_ids(length, seed=length) for length in (1, 4, 9, 20, 33)]
    done = cutaway.load(tmp_path).generate(sources)
    assert [one.token_ids for one in done] == [theirs(reference, source) for source in sources]


def test_a_config_that_holds_transformers_default_length_does_not_stop_at_it(tmp_path):
    tiny(tmp_path, "t5")
    edit_json(tmp_path / "generation_config.json", max_length=20, forced_eos_token_id=2, min_length=600)
    model = cutaway.load(tmp_path)
    done = model.generate([5, 6, 7])
    assert len(done.token_ids) == min(100, model.architecture.context - 1)
    assert (done.token_ids[-1], done.finish_reason) == (2, "length")  # the end token was forced


def test_a_generation_config_that_cannot_be_followed_says_so(tmp_path):
    tiny(tmp_path, "bart")
    edit_json(tmp_path / "generation_config.json", encoder_no_repeat_ngram_size=3)
    with pytest.warns(cutaway.CutawayWarning, match="encoder_no_repeat_ngram_size, which Cutaway does not"):
        cutaway.load(tmp_path).generate([5], max_tokens=1)
    edit_json(tmp_path / "generation_config.json", encoder_no_repeat_ngram_size=0, forced_bos_token_id=67)
    with pytest.raises(CutawayError, match=r"In the generation config of .*forced_bos_token_id.*67"):
        cutaway.load(tmp_path).generate([5], max_tokens=1)


def test_asking_for_samples_turns_a_checkpoints_beams_off(tmp_path):
    tiny(tmp_path, "t5")
    edit_json(tmp_path / "generation_config.json", num_beams=4, min_length=9)
    model = cutaway.load(tmp_path)
    assert len({tuple(model.generate([5], seed=seed, max_tokens=8).token_ids) for seed in range(4)}) == 1
    for asked in ({"temperature": 2}, {"top_p": 0.99}):
        texts = {tuple(model.generate([5], seed=seed, max_tokens=8, **asked).token_ids) for seed in range(4)}
        assert len(texts) > 1
        with pytest.raises(CutawayError, match=f"Beams do not sample.* `{next(iter(asked))}`"):
            model.generate([5], beams=2, **asked)


@pytest.mark.parametrize("precision", ["exact", "int8"])
def test_a_search_is_the_same_in_a_batch_and_after_pauses(decoder, precision):
    model = cutaway.load(decoder[1][0].folder, precision)
    prompts, options = [some_ids(length, length) for length in (20, 3, 17)], {"beams": 4, "min_tokens": 20}
    alone = [model.generate(prompt, max_tokens=25, **options) for prompt in prompts]
    assert model.generate(prompts, max_tokens=25, **options) == alone
    scheduler = model.scheduler(step_tokens=7)
    generation = scheduler.prepare(prompts[0], max_tokens=25, top_logprobs=2, score_prompt=True, **options)
    while not generation.done:
        scheduler.add(generation)
        for _ in range(9):
            scheduler.step()
        scheduler.remove(generation)
    assert generation.completion() == alone[0]
    whole = prompts[0] + generation.token_ids
    expected = torch.tensor(model.logits(whole[:-1])).log_softmax(-1)[range(len(whole) - 1), whole[1:]]
    scored = generation.prompt_log_probs + generation.log_probs
    np.testing.assert_allclose([one.log_prob for one in scored], expected, atol=1e-5)


def test_a_search_whose_every_token_is_banned_says_so():
    model = cutaway.create("tiny-gpt:vocab=3,layers=1")
    for beams in (1, 2):
        with pytest.raises(CutawayError, match="Every token is banned"):
            model.generate([0], beams=beams, no_repeat_ngram=1, max_tokens=5)


def test_a_truncated_search_keeps_the_end_of_the_prompt(decoder):
    model, ids = decoder[1][0], some_ids(100)
    options = {"beams": 3, "max_tokens": 8, "min_tokens": 8}
    assert model.generate(ids, truncate=True, **options) == model.generate(ids[-40:], **options)


def test_gpt2s_beams_stream_and_stop_at_a_stop_string():
    (reference, tokenizer), model = pretrained("distilbert/distilgpt2", "next-token"), real("distilgpt2")
    prompt, options = "The best way to learn", {"beams": 3, "max_tokens": 20, "no_repeat_ngram": 2}
    ids = model.tokenize(prompt)
    pieces = list(model.stream(prompt, **options))
    assert "".join(pieces) == tokenizer.decode(theirs(reference, ids, **options))
    stopped = model.generate(prompt, stop=".", **options)
    assert stopped.token_ids == theirs(reference, ids, stop_strings=".", tokenizer=tokenizer, **options)
    assert (stopped.text, stopped.finish_reason) == (
        tokenizer.decode(stopped.token_ids).split(".")[0],
        "stop",
    )
