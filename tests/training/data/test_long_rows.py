"""The end of a long row or conversation is trained on, or dropped only because the user said so."""

import numpy as np
import pytest
from corpora import BERT, GPT, table, talks, train

import cutaway
from cutaway import CutawayError


def long_rows(path, end="x"):
    """The end lies past the context of 24 characters."""
    return table(path, "text,label", [("xy", 0), *((f"{n} {'so ' * 9}{end}", n % 2) for n in range(20))])


def test_the_end_of_a_long_row_changes_what_is_learnt(tmp_path):
    files = [long_rows(tmp_path / f"{end}.csv", end) for end in "xy"]
    runs = [
        train(BERT, file, tmp_path / file.stem, tokenizer="char", steps=1, validation=file) for file in files
    ]
    assert runs[0].metrics[1]["grad_norm"] != runs[1].metrics[1]["grad_norm"]


@pytest.mark.parametrize("kind", ["encoder", "decoder", "reranker", "pairs"])
def test_the_chunks_of_a_row_are_combined_as_classify_combines_them(tmp_path, kind):
    texts, labels = [f"{'so ' * 4 * n}{n}" for n in range(6)], np.arange(6) % 2
    file = table(tmp_path / "t.csv", "query,text,label", zip(["why"] * 6, texts, labels, strict=True))
    model = {"decoder": GPT, "reranker": f"{BERT},classifier.labels=score"}.get(kind, BERT)
    paired = kind in ("reranker", "pairs")
    columns = {"column": "query", "pair_column": "text"} if paired else {"column": "text"}
    job = {"objective": "classify", "tokenizer": "char", "steps": 8, "lr": 0.01, "validation": file}
    run = train(model, file, tmp_path / "run", **job, **columns)
    trained = cutaway.load(run)
    if kind == "reranker":
        scores = np.array([one.score for one in trained.classify(["why"] * 6, pair=texts)])
        right = np.where(labels, scores, 1 - scores)
    else:
        results = trained.classify(["why"] * 6, pair=texts) if paired else trained.classify(texts)
        right = [one.scores[str(label)] for one, label in zip(results, labels, strict=True)]
    assert run.val_loss == pytest.approx(-np.log(right).mean(), abs=1e-5)


@pytest.mark.parametrize("options", [{"truncate": True}, {"tokens": 24}], ids=str)
def test_rows_are_cut_and_counted_when_that_is_asked_for(tmp_path, options):
    with pytest.warns(cutaway.CutawayWarning, match="rows cut to 24 tokens: 20"):
        train(BERT, long_rows(tmp_path / "t.csv"), tmp_path / "run", tokenizer="char", steps=1, **options)


def test_a_row_that_is_too_long_for_one_backward_pass_is_refused(tmp_path):
    file = table(tmp_path / "t.csv", "text,label", [("a", 0), ("b", 1), ("c" * 5000, 1)])
    with pytest.raises(CutawayError, match=r"line 4: the row has 5,002 tokens.* 4,096.*`truncate=True`"):
        train(BERT, file, tmp_path / "run", tokenizer="char", steps=1)


@pytest.mark.parametrize("long", [["q", "r" * 30], ["q", "r", "q" * 30, "r"]], ids=["reply", "later turn"])
def test_a_conversation_that_does_not_fit_is_refused(tmp_path, long):
    file = talks(tmp_path / "t.jsonl", [["a", "b"], long, ["c", "d"]])
    with pytest.raises(
        CutawayError, match=r"line 2: the conversation has at least \d+ tokens.*`truncate=True`"
    ):
        train(GPT, file, tmp_path / "run", tokenizer="char", steps=1)
