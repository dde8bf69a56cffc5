"""Which values of a label column become classes, and which are refused."""

import numpy as np
import oracle
import pytest
import torch
import transformers
from corpora import BERT, json_lines_file, table, train

import cutaway
from cutaway import CutawayError

AS_WRITTEN = ",classifier.problem=single-label"


def labels_of(folder, counts, changes=""):
    """Trains on a table in which each label has that many rows. It is the validation file too."""
    cells = [label for label, count in counts.items() for _ in range(count)]
    file = table(folder / "t.csv", "text,label", [(f"t{n}", label) for n, label in enumerate(cells)])
    run = train(
        BERT + changes, file, folder / "run", tokenizer="char", steps=1, batch_size=1, validation=file
    )
    return list(cutaway.describe(run).labels), run.metrics[-1]["val_targets"]


def each(*labels):
    return dict.fromkeys(labels, 10)


@pytest.mark.parametrize(
    ("counts", "message"),
    [
        (each("0.133", "0.5", "1"), "numbers such as 0.133"),
        (each("0,5", "1,5", "2"), "numbers such as 0,5"),
        (each("10%", "20%"), "numbers such as 10%"),
        (each(*(str(100 + 37 * n) for n in range(30))), "numbers such as 1173"),
        (each("billing", "bug", "billing,bug"), "tags such as 'billing,bug'"),
        (each("billing; bug", "billing; refund"), "tags such as 'billing; bug'"),
        (each("billing|bug", "refund"), r"tags such as 'billing\|bug'"),
        (each("billing", "bug", "billing bug"), "tags such as 'billing bug'"),
        (each("['billing']", "['bug']"), "lists of tags"),
        (each("NA", "EMEA", "APAC"), r"20 of 60 rows have the label NA.*classifier.labels='APAC\|EMEA'"),
        (each("C", "c", "Go"), "20 rows have the label 'C', and 20 have 'c'"),
        (each("0", "1", "2", "3") | {"-1": 2}, r"the label -1.*classifier.labels='0\|1\|2\|3'"),
        (each("0", "1", "2", "-1"), "the label -1"),
        (each("0", "1") | {"-1": 1}, "the label -1"),
        (each("0", "1", "-100"), "the label -100"),
        (each("yes", "no", "-1"), "the label -1"),
        (each("0", "1", "2") | {"-2": 2}, "the label -2"),
        (each("1", "2", "3") | {"99": 2}, "the label 99"),
        (each("0", "1") | {"None": 3}, "the label None"),
    ],
)
def test_labels_that_may_not_be_classes_are_refused(tmp_path, counts, message):
    with pytest.raises(CutawayError, match=message):
        labels_of(tmp_path, counts)


def test_a_json_list_of_tags_is_refused(tmp_path):
    records = [{"text": f"t{n}", "labels": ["a", "b"][: 1 + n % 2]} for n in range(30)]
    with pytest.raises(CutawayError, match="lists of tags"):
        train(BERT, json_lines_file(tmp_path / "t.jsonl", records), tmp_path / "run", steps=1)


@pytest.mark.parametrize(
    ("counts", "changes", "expected"),
    [
        (each("-1", "0", "1"), "", ["-1", "0", "1"]),
        (each("-1", "1"), "", ["-1", "1"]),
        (each("-5", "0", "5"), "", ["-5", "0", "5"]),
        (each("97", "98", "99"), "", ["97", "98", "99"]),
        (each("-2", "-1", "0", "1", "2"), "", ["-2", "-1", "0", "1", "2"]),
        (each("1", "1.0", "2.0"), "", ["1", "2"]),
        (each("+", "-"), "", ["+", "-"]),
        (
            each("Food, drink", "Sci/Tech", "Sci/Fi", "none"),
            "",
            ["Food, drink", "none", "Sci/Fi", "Sci/Tech"],
        ),
        (each("TRUE", "true", "false"), "", ["false", "TRUE"]),
        (each("bad", "good") | {"Good ": 1, "bad.": 1}, "", ["bad", "good"]),
        (each("NA", "EMEA", "APAC"), AS_WRITTEN, ["APAC", "EMEA", "NA"]),
        (each("NA", "EMEA", "APAC"), ",classifier.labels=NA|EMEA|APAC", ["NA", "EMEA", "APAC"]),
        (each("C", "c", "Go"), AS_WRITTEN, ["C", "c", "Go"]),
        (each("C", "c", "Go"), ",classifier.labels=C|Go", ["C", "Go"]),
        (each("-1", "0", "1", "2"), AS_WRITTEN, ["-1", "0", "1", "2"]),
        (each("2.1", "2.2"), AS_WRITTEN, ["2.1", "2.2"]),
    ],
)
def test_classes_keep_all_of_their_rows(tmp_path, counts, changes, expected):
    assert labels_of(tmp_path, counts, changes) == (expected, sum(counts.values()))


@pytest.mark.parametrize(
    ("counts", "changes", "expected"),
    [
        (each("bad", "good") | {"NA": 1}, "", ["bad", "good"]),
        (each("0", "1", "nan"), "", ["0", "1"]),
        (each("bad", "good", "NA"), ",classifier.labels=bad|good", ["bad", "good"]),
        (each("0", "1", "2", "3", "-1"), ",classifier.labels=0|1|2|3", ["0", "1", "2", "3"]),
        (each("0", "1", "-1"), ",classifier.labels=no|yes", ["no", "yes"]),
        (each("0", "1", "None"), ",classifier.labels='0|1'", ["0", "1"]),  # as the refusal spells it
    ],
)
def test_rows_with_no_label_are_counted_and_left_out(tmp_path, counts, changes, expected):
    *_, (missing, count) = counts.items()
    with pytest.warns(cutaway.CutawayWarning, match=f"having '{missing}' for a label: {count}"):
        assert labels_of(tmp_path, counts, changes) == (expected, 10 * len(expected))


def test_signed_labels_are_not_taken_for_the_indices_of_three_names(tmp_path):
    with pytest.raises(CutawayError, match="but the rows have -1, 0, 1"):
        labels_of(tmp_path, each("-1", "0", "1"), ",classifier.labels=bad|so-so|good")


def test_labels_that_differ_in_case_are_learnt_apart(tmp_path):
    file = table(tmp_path / "t.csv", "text,label", [("big", "C"), ("small", "c")] * 10)
    run = train(BERT + AS_WRITTEN, file, tmp_path / "run", tokenizer="char", steps=30, batch_size=4)
    assert [one.label for one in cutaway.load(run).classify(["big", "small"])] == ["C", "c"]


RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PAIRS = [("Who wrote Emma?", "Jane Austen did."), ("Who wrote Emma?", "Emma was written by Jane Austen.")]
PAIRS += [("What is tea?", "Tea is a drink made from leaves."), ("What is tea?", "Paris is in France.")]
AS_PAIRS = {"column": "query", "pair_column": "document", "steps": 1, "batch_size": 2}


def pairs_file(folder, labels):
    rows = [(*pair, label) for pair, label in zip(PAIRS, labels, strict=True)]
    return table(folder / "t.csv", "query,document,label", rows)


def test_a_reranker_keeps_its_head_and_scores_the_same_in_other_libraries(tmp_path):
    from sentence_transformers import CrossEncoder

    file, labels = pairs_file(tmp_path, [0, 1, 1, 0]), torch.tensor([0.0, 1, 1, 0])
    run = train(RERANKER, file, tmp_path / "run", validation=file, lr=1e-6, **AS_PAIRS)
    queries, documents = map(list, zip(*PAIRS, strict=True))

    def their_scores(name):
        inputs = transformers.AutoTokenizer.from_pretrained(name)(
            queries, documents, padding=True, return_tensors="pt"
        )
        return oracle.AUTO["classify"].from_pretrained(name)(**inputs).logits.detach()

    before, after = their_scores(RERANKER), their_scores(run.folder)
    assert after.shape == (4, 1) and 0 < (after - before).abs().max() < 0.5
    expected = torch.nn.functional.binary_cross_entropy_with_logits(after[:, 0], labels)
    assert run.val_loss == pytest.approx(float(expected), abs=1e-4)
    assert run.val_accuracy == float(((after[:, 0] > 0) == labels).float().mean())
    ours = [one.logits for one in cutaway.load(run).classify(queries, pair=documents)]
    np.testing.assert_allclose(ours, after, atol=1e-4)
    np.testing.assert_allclose(CrossEncoder(str(run.folder)).predict(PAIRS), after[:, 0], atol=1e-4)


@pytest.mark.parametrize("labels", [[0, 1, 2, 3], [1, 1, 1, 1], ["hit", "hit", "miss", "miss"]])
def test_a_rerankers_head_is_not_replaced_unasked(tmp_path, labels):
    first = train(
        f"{BERT},classifier.labels=score", pairs_file(tmp_path, [0, 1, 1, 0]), tmp_path / "first", **AS_PAIRS
    )
    with pytest.raises(CutawayError, match=r"gives one score.*classifier\.problem=single-label"):
        train(first, pairs_file(tmp_path, labels), tmp_path / "run", **AS_PAIRS)
