"""Labels, rerankers and entities."""

import numpy as np
import pytest
import torch
import transformers
from oracle import log_probs, pretrained, real, their_logits, tiny

import cutaway
from cutaway import CutawayError, CutawayWarning

SENTIMENT = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"
RERANKER, NER = "cross-encoder/ms-marco-MiniLM-L6-v2", "dslim/bert-base-NER"


def logits_of(name, head, *texts, **options):
    model, tokenizer = pretrained(name, head)
    inputs = tokenizer(*texts, **options)
    return their_logits(model, inputs.pop("input_ids"), **inputs)


def test_sentiment_equals_transformers():
    texts = ["A joy to watch.", "Dull, and far too long."]
    results = real(SENTIMENT).classify(texts)
    assert [result.label for result in results] == ["POSITIVE", "NEGATIVE"]
    assert results[1] == real(SENTIMENT).classify(texts[1])
    for text, result in zip(texts, results, strict=True):
        np.testing.assert_allclose(
            np.log(list(result.scores.values())), log_probs(logits_of(SENTIMENT, "classify", text)), atol=2e-3
        )


def test_a_reranker_scores_one_query_against_many_passages():
    query, passages = (
        "How many people live in Berlin?",
        ["Berlin has 3.5 million inhabitants.", "Cats sleep a lot."],
    )
    results = real(RERANKER).classify(query, passages)
    np.testing.assert_allclose(
        [one.logits for one in results],
        [logits_of(RERANKER, "classify", query, one) for one in passages],
        atol=2e-3,
    )
    assert results[0].scores["LABEL_0"] > 0.9 > 0.1 > results[1].scores["LABEL_0"]
    with pytest.raises(CutawayError, match="3 texts but 2 pairs"):
        real(RERANKER).classify([query] * 3, passages)


@pytest.mark.parametrize(("first", "second"), [(5, 600), (600, 5), (300, 400), (400, 300)])
def test_a_long_pair_is_truncated_as_transformers_does_it_and_flagged(first, second):
    texts = "cat " * first, "dog " * second
    with pytest.warns(CutawayWarning, match="cut to the 512 tokens"):
        result = real(RERANKER).classify(*texts, too_long="truncate")
    assert (result.truncated, result.token_count) == (True, first + second + 3)
    np.testing.assert_allclose(
        result.logits, logits_of(RERANKER, "classify", *texts, truncation=True), atol=1e-4
    )


@pytest.mark.parametrize(
    ("problem", "squash"),
    [
        (None, lambda x: x.softmax(0)),
        ("multi_label_classification", torch.sigmoid),
        ("regression", lambda x: x),
    ],
)
def test_scores_follow_the_problem_type_and_twelve_labels_keep_their_order(tmp_path, problem, squash):
    labels = {index: f"class {index}" for index in range(12)}
    theirs = tiny(tmp_path, "bert", "classify", id2label=labels, problem_type=problem, vocab_size=30522)
    transformers.AutoTokenizer.from_pretrained(RERANKER).save_pretrained(tmp_path)
    model = cutaway.load(tmp_path)
    logits = torch.tensor(their_logits(theirs, model.tokenize("Some text")))
    result = model.classify("Some text")
    assert result.scores == pytest.approx(
        dict(zip(labels.values(), squash(logits).tolist(), strict=True)), abs=1e-4
    )
    assert result.label == labels[int(logits.argmax())]
    assert list(model.classify("Some text", problem="regression").scores.values()) == result.logits


def test_entities_are_whole_words_with_character_offsets():
    text = "🦙 Zoë Szczepanski left the United Nations for Hokkaidō, Japan."
    for backend in ("native", "torch"):
        ours = cutaway.load(NER, backend=backend).logits(text)
        assert np.abs(log_probs(ours) - log_probs(logits_of(NER, "tokens", text))).max() < 2e-3
    entities = real(NER).classify(text).entities
    assert [(one.text, one.label) for one in entities] == [
        ("Zoë Szczepanski", "PER"),
        ("United Nations", "ORG"),
        ("Hokkaidō", "LOC"),
        ("Japan", "LOC"),
    ]
    assert all(text[one.start : one.end] == one.text for one in entities)


def test_chunking_finds_entities_past_the_limit():
    text = "It rained all day long. " * 90 + "Then Maria flew to Lisbon."
    result = real(NER).classify(text)
    assert [(one.text, one.start) for one in result.entities] == [
        (name, text.index(name)) for name in ("Maria", "Lisbon")
    ]
    assert (result.token_count > 512, result.truncated) == (True, False)


def test_a_repeated_label_keeps_both_of_its_scores():
    model = cutaway.create(
        "tiny-bert:layers=1,head=classify,classifier.labels=a|b|a", tokenizer="bert-base-uncased"
    )
    assert list(model.classify("Hi").scores) == ["a (0)", "b", "a (2)"]
