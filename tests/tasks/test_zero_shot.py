"""Labels of the user's own, against the zero-shot pipeline of transformers."""

import numpy as np
import pytest
import torch
import transformers
from readers import NLI, Reader, words

from cutaway import CutawayError, CutawayWarning

LABELS = ["w3", "w40 w41", "w9"]


@pytest.fixture(scope="module")
def bert(tmp_path_factory):
    return Reader(tmp_path_factory.mktemp("bert"), "bert", "classify", NLI)


def their_scores(reader, text, labels, **options):
    pipeline = transformers.pipeline("zero-shot-classification", reader.theirs, tokenizer=reader.tokenizer)
    found = pipeline(text, labels, **options)
    return pytest.approx(dict(zip(found["labels"], found["scores"], strict=True)), abs=1e-5)


@pytest.mark.parametrize("family", ["bert", "bart"])
@pytest.mark.parametrize(
    "outputs", [NLI, ("ENTAILMENT", "NEUTRAL", "CONTRADICTION"), ("entailment", "not_entailment")]
)
def test_scores_equal_those_of_the_pipeline(tmp_path, family, outputs):
    reader, text = Reader(tmp_path, family, "classify", outputs), words(12)
    result = reader.ours.classify(text, labels=LABELS)
    assert result.scores == their_scores(reader, text, LABELS)
    assert list(result.scores) == LABELS and result.label == max(LABELS, key=result.scores.get)
    several = reader.ours.classify(["w1", text], labels=LABELS, template="w5 {} w6", problem="multi-label")[1]
    assert several.scores == their_scores(
        reader, text, LABELS, hypothesis_template="w5 {} w6", multi_label=True
    )
    assert reader.ours.classify(text, labels=["w3"]).scores == their_scores(reader, text, ["w3"])


def test_contradiction_is_found_by_its_name(tmp_path):
    reader = Reader(tmp_path, "bert", "classify", ("neutral", "entailment", "contradiction"))
    _, entailment, contradiction = reader.logits("w1", "This example is w3.")
    assert reader.ours.classify("w1", labels=["w3"]).logits == pytest.approx(
        [entailment - contradiction], abs=1e-5
    )


def test_truncation_cuts_only_the_text_and_counts_each_text_once(bert):
    text, labels = words(60), [words(28, 3), "w3"]
    with pytest.warns(CutawayWarning, match="1 of 2 texts were cut"):
        result, short = bert.ours.classify([text, "w1"], labels=labels, too_long="truncate")
    assert result.scores == their_scores(bert, text, labels)
    assert (result.truncated, short.truncated, result.token_count) == (True, False, 60 + 32 + 3)


def test_all_of_a_long_text_is_read_beside_each_label(bert):
    labels, text = ["w3", "w9"], words(80)  # a hypothesis leaves room for 40 tokens

    def logits(firsts):
        parts = [words(min(40, 80 - first), first) for first in firsts]
        return np.array([[bert.logits(part, f"This example is {one}.") for part in parts] for one in labels])

    means = torch.tensor(logits([0, 40])[..., 2].mean(1))
    assert list(bert.ours.classify(text, labels=labels).scores.values()) == pytest.approx(
        means.softmax(0).tolist(), abs=1e-5
    )
    each = logits([0, 30, 60])
    several = bert.ours.classify(text, labels=labels, problem="multi-label")
    assert several.logits == pytest.approx((each[..., 2] - each[..., 0]).max(1).tolist(), abs=1e-5)


def test_braces_are_text(bert):
    result = bert.ours.classify("w1", labels=["{}", "{w2}"], template="{w4} {} }")
    wanted = [bert.logits("w1", hypothesis)[2] for hypothesis in ("{w4} {} }", "{w4} {w2} }")]
    assert result.logits == pytest.approx(wanted, abs=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": []}, "has 0 labels"),
        ({"labels": ["w1", " "]}, "Label 2 of the 2 in `labels` is empty"),
        ({"labels": ["w1", "w2", "w1 "]}, "'w1' is in `labels` 2 times"),
        ({"labels": "w1,w2"}, "must be a list"),
        ({"labels": [1, 2]}, "Expected text, but got int"),
        ({"labels": ["w1"], "template": "{label}"}, "has no {}"),
        ({"template": "{}"}, "Give `labels` too"),
        ({"labels": ["w1"], "pair": "w2"}, "Leave out `pair`"),
        ({"labels": ["w1"], "problem": "regression"}, "one of single-label, multi-label"),
        ({"labels": [words(50)]}, "a label in it has 54 tokens, but .* takes 48"),
    ],
)
def test_a_mistake_is_explained(bert, options, message):
    with pytest.raises(CutawayError, match=message):
        bert.ours.classify("w1", **options)


def test_a_model_with_no_entailment_label_is_refused(tmp_path):
    reader = Reader(tmp_path, "bert", "classify", ("bad", "not_entailment"))
    with pytest.raises(CutawayError, match=r"output for entailment.* has 2: 'bad', 'not_entailment'"):
        reader.ours.classify("w1", labels=LABELS)
