"""Generating and scoring with encoder-decoders, from text, in Python and in the commands."""

import csv

import numpy as np
import pytest
import torch
from command import cutaway as run
from oracle import pretrained, real
from recipes import lively_weights

import cutaway
from cutaway import CutawayError

T5 = "google-t5/t5-small"
SOURCES = [
    f"translate English to German: {sentence}"
    for sentence in (
        "The house is wonderful.",
        "Two young men are standing outside, near many bushes.",
        "Hello.",
        "A little girl in a pink dress is climbing the stairs of a wooden playhouse.",
    )
]


@pytest.fixture(scope="module")
def bart_like():
    """Its tokenizer puts <s> before a text and </s> after it."""
    architecture = cutaway.describe(
        "tiny-transformer:layers=1,encoder.layers=1,width=16,vocab=50265,context=12"
    )
    return cutaway.create(architecture, lively_weights(architecture), tokenizer="roberta-base")


@pytest.mark.parametrize("beams", [1, 4])
def test_t5_translates_as_transformers_does_alone_in_a_batch_and_in_a_stream(beams):
    (reference, tokenizer), model = pretrained(T5, "seq2seq"), real(T5)
    batch = model.generate(SOURCES, beams=beams)
    for source, done in zip(SOURCES, batch, strict=True):
        ids = reference.generate(**tokenizer(source, return_tensors="pt"), num_beams=beams, max_length=99)[0]
        assert done.token_ids == ids[1:].tolist()
        assert (done.text, done.finish_reason) == (tokenizer.decode(ids, skip_special_tokens=True), "stop")
    assert model.generate(SOURCES[1], beams=beams) == batch[1]
    assert "".join(model.stream(SOURCES[3], beams=beams)) == batch[3].text


def test_t5_is_greedy_by_default_and_translates_in_int8():
    assert real(T5, "int8").generate(SOURCES[0]).text == "Das Haus ist wunderbar."


def test_a_translation_is_scored_with_its_end_token():
    (reference, tokenizer), model = pretrained(T5, "seq2seq"), real(T5)
    targets = ["Das Haus ist wunderbar.", "Zwei junge Männer stehen draußen."]
    scores = model.score(targets, context=SOURCES[:2])
    for source, target, score in zip(SOURCES, targets, scores, strict=False):
        inputs = tokenizer(source, text_target=target, return_tensors="pt")
        with torch.no_grad():
            output = reference(**inputs)
        assert [token.id for token in score.tokens] == inputs["labels"][0].tolist()
        assert score.log_prob == pytest.approx(-output.loss.item() * len(score.tokens), abs=2e-3)
        assert [word.word for word in score.words] == target.split()
        in_words = sum(word.log_prob for word in score.words)
        assert in_words == pytest.approx(score.log_prob - score.tokens[-1].log_prob)
        np.testing.assert_allclose(model.logits(source, target=target), output.logits[0], atol=2e-3)
    assert model.score(targets[0], context=SOURCES[0]) == scores[0]
    assert model.score(targets[0], context=SOURCES[:2])[0] == scores[0]


def test_a_targets_own_special_tokens_follow_the_start_token(bart_like):
    hello, start, end = 31414, 0, 2
    assert np.array_equal(
        bart_like.logits("Hi", target="Hello"), bart_like.logits("Hi", target=[start, start, hello])
    )
    assert [token.id for token in bart_like.score("Hello", context="Hi").tokens] == [start, hello, end]
    done = bart_like.generate("Hi", max_tokens=3, logit_bias={start: 100})
    assert (done.token_ids, done.text) == ([start] * 3, "")


def test_a_source_that_is_too_long_is_refused_or_cut_inside_its_special_tokens(bart_like):
    with pytest.raises(
        CutawayError, match=r"source has 32 tokens, but the encoder .* holds 12.*`truncate=True`"
    ):
        bart_like.generate(" one" * 30)
    with pytest.raises(CutawayError, match="more tokens than the 12"):
        bart_like.generate(" one" * 30_000)
    cut = bart_like.scheduler().prepare(" one" * 10 + " two" * 30_000, truncate=True)
    assert cut.prompt_ids == bart_like.tokenize(" one" * 10)
    with pytest.raises(CutawayError, match=r"12 new tokens are asked for.*holds 12.*at most 11"):
        bart_like.generate("Hi", max_tokens=12)


@pytest.mark.parametrize(
    ("task", "message"),
    [
        (lambda model: model.chat(), "cannot chat: it is an encoder-decoder"),
        (lambda model: model.perplexity("Hi"), "Score its targets"),
        (lambda model: model.score("Hi"), "Pass the source as `context`"),
        (lambda model: model.score(["a", "b"], context=["a"] * 3), "2 texts but 3 contexts"),
    ],
)
def test_what_needs_one_sequence_is_refused_with_the_reason(bart_like, task, message):
    with pytest.raises(CutawayError, match=message):
        task(bart_like)


def test_the_commands_translate_a_file_line_for_line_and_score_a_table(tmp_path):
    model = real(T5)
    expected = [done.text for done in model.generate(SOURCES[:2], beams=2)]
    assert run("generate", T5, SOURCES[0]).stdout == "Das Haus ist wunderbar.\n"
    (tmp_path / "english.txt").write_text(f"{SOURCES[0]}\n\n{SOURCES[1]}\n")
    lines = run("generate", T5, "-i", tmp_path / "english.txt", "--beams", 2).stdout
    assert lines.splitlines() == [expected[0], "", expected[1]]
    with (tmp_path / "pairs.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("en", "de"), *zip(SOURCES, expected, strict=False)])
    columns = ("--column", "de", "--pair-column", "en")
    run("score", T5, "-i", tmp_path / "pairs.csv", *columns, "-o", tmp_path / "scored.csv")
    with (tmp_path / "scored.csv").open(encoding="utf-8-sig") as file:
        scored = [float(row["log_prob"]) for row in csv.DictReader(file)]
    assert scored == pytest.approx([one.log_prob for one in model.score(expected, context=SOURCES[:2])])
