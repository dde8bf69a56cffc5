"""Texts that are longer than the model takes. Each expected chunk is run through transformers."""

import json

import numpy as np
import pytest
import transformers
from oracle import edit_json, log_probs, pretrained, real, their_logits, tiny

import cutaway
from cutaway import CutawayError

pytestmark = pytest.mark.filterwarnings("ignore:.*texts were cut")

VOCAB = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "good", "bad", "red", "blue", "query", ":"]
CLS, SEP, GOOD, BAD, RED, BLUE, QUERY, COLON = 2, 3, *range(5, 11)
MIXED = "good " * 62 + "bad " * 62  # two full chunks
AVERAGED = {0: "formal", 1: "casual"}  # labels of which neither means "no match"


def bert(folder, head, side="right", **changes):
    """A tiny BERT of 64 positions, in transformers and in Cutaway."""
    theirs = tiny(folder, "bert", head, max_position_embeddings=64, **changes)
    (folder / "vocab.txt").write_text("\n".join(VOCAB))
    settings = {"tokenizer_class": "BertTokenizer", "truncation_side": side, "model_max_length": 64}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return theirs, cutaway.load(folder, threads=1)


def run(model, first, second=None):
    ids, rest = [CLS, *first, SEP], [] if second is None else [*second, SEP]
    return their_logits(model, ids + rest, token_type_ids=[0] * len(ids) + [1] * len(rest))


def as_embedder(folder, pooling="mean", **general):
    modules = [("", "Transformer"), ("1_Pooling", "Pooling")]
    files = {
        "modules.json": [
            {"idx": index, "name": str(index), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for index, (path, kind) in enumerate(modules)
        ],
        "1_Pooling/config.json": {"embedding_dimension": 24, "pooling_mode": pooling},
        "config_sentence_transformers.json": general,
    }
    (folder / "1_Pooling").mkdir()
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    return cutaway.load(folder, threads=1)


@pytest.mark.parametrize("problem", [None, "regression"])
def test_a_classifier_reads_all_of_a_text_by_default(tmp_path, problem):
    theirs, ours = bert(tmp_path, "classify", problem_type=problem)
    result = ours.classify(MIXED)
    assert (result.truncated, result.token_count) == (False, 126)
    expected = (run(theirs, [GOOD] * 62) + run(theirs, [BAD] * 62)) / 2
    np.testing.assert_allclose(result.logits, expected, atol=1e-5)


def test_each_label_of_a_multi_label_model_has_its_highest_score(tmp_path):
    theirs, ours = bert(tmp_path, "classify", num_labels=8, problem_type="multi_label_classification")
    ids = [GOOD] * 62 + [BAD] * 62
    chunks = np.array([run(theirs, ids[start : start + 62]) for start in (0, 47, 94)])  # overlaps of 15
    assert len(set(chunks.argmax(0))) > 1
    np.testing.assert_allclose(ours.classify(MIXED).logits, chunks.max(0), atol=1e-5)


@pytest.mark.parametrize("problem", [None, "regression"])
def test_a_reranker_gives_the_score_of_the_best_chunk(problem):
    name, query = "cross-encoder/ms-marco-MiniLM-L6-v2", "Who wrote Emma?"
    document = "Emma is a novel written by Jane Austen. " + "The tea was cold. " * 300
    theirs, tokenizer = pretrained(name, "classify")
    inputs = tokenizer(query, document, truncation=True)
    opening = their_logits(theirs, inputs.pop("input_ids"), **inputs)
    assert opening[0] > 2
    result = real(name).classify(query, document, problem=problem, too_long="chunk")
    np.testing.assert_allclose(result.logits, opening, atol=1e-3)


@pytest.mark.parametrize(
    ("labels", "no_match"),
    [
        (["not-relevant", "relevant"], 0),
        (["LABEL_0", "LABEL_1"], 0),
        (["entailment", "not_entailment"], 1),
        (["CONTRADICTION", "NEUTRAL", "ENTAILMENT"], 1),
    ],
)
def test_a_pair_model_with_a_label_for_no_match_answers_from_its_best_chunk(tmp_path, labels, no_match):
    theirs, ours = bert(tmp_path, "classify", num_labels=len(labels), id2label=dict(enumerate(labels)))
    # 60 tokens fit beside the query, and the second chunk repeats the last 15 of the first.
    chunks = [[RED] * 45 + [BLUE] * 15, [BLUE] * 60]
    best = min((run(theirs, [GOOD], chunk) for chunk in chunks), key=lambda one: log_probs(one)[no_match])
    np.testing.assert_allclose(ours.classify("good", "red " * 45 + "blue " * 60).logits, best, atol=1e-5)


def test_when_both_texts_of_a_pair_are_long_every_chunk_of_one_meets_every_chunk_of_the_other(tmp_path):
    theirs, ours = bert(tmp_path, "classify", id2label=AVERAGED)
    result = ours.classify("good " * 30 + "bad " * 30, "red " * 31 + "blue " * 31, too_long="chunk")
    expected = [run(theirs, [first] * 30, [second] * 31) for first in (GOOD, BAD) for second in (RED, BLUE)]
    assert not result.truncated
    np.testing.assert_allclose(result.logits, np.mean(expected, 0), atol=1e-5)
    with pytest.raises(CutawayError, match=r"513 and 600 tokens.* at most 512"):
        ours.classify("good " * 513, "red " * 600)


def test_a_query_that_leaves_enough_room_goes_whole_with_each_chunk_on_either_side(tmp_path):
    theirs, ours = bert(tmp_path, "classify", id2label=AVERAGED)
    query, document = "good " * 20 + "bad " * 20, "red " * 21 + "blue " * 21
    pairs = [([GOOD] * 20 + [BAD] * 20, [word] * 21) for word in (RED, BLUE)]
    for order in (1, -1):
        expected = np.mean([run(theirs, *pair[::order]) for pair in pairs], 0)
        np.testing.assert_allclose(ours.classify(*(query, document)[::order]).logits, expected, atol=1e-5)


@pytest.mark.parametrize("side", ["left", "right"])
def test_truncation_takes_from_the_side_that_the_tokenizer_names(tmp_path, side):
    theirs, ours = bert(tmp_path, "classify", side)
    tokenizer = transformers.AutoTokenizer.from_pretrained(tmp_path)
    long = "good " * 70 + "bad " * 70
    for texts in [(long,), ("red", long), (long, "red " * 20 + "blue " * 20), (long * 40, "red")]:
        inputs = tokenizer(*texts, truncation=True)
        expected = their_logits(theirs, inputs.pop("input_ids"), **inputs)
        np.testing.assert_allclose(ours.classify(*texts, too_long="truncate").logits, expected, atol=1e-5)


@pytest.mark.parametrize(("pooling", "pool"), [("mean", np.mean), ("max", np.max)])
def test_an_embedder_reads_all_of_a_text_by_default_with_its_prompt_before_each_chunk(
    tmp_path, pooling, pool
):
    theirs, _ = bert(tmp_path, "none")
    ours = as_embedder(tmp_path, pooling, prompts={"query": "query: "}, default_prompt_name="query")
    states = np.concatenate([run(theirs, [QUERY, COLON, *[word] * 60]) for word in (GOOD, BAD)])
    vector = ours.embed("good " * 60 + "bad " * 60)
    assert (vector.truncated, vector.token_counts) == ([False], [124])
    np.testing.assert_allclose(vector, pool(states, 0), atol=1e-5)


def test_a_prompt_that_leaves_no_room_is_refused(tmp_path):
    bert(tmp_path, "none")
    ours = as_embedder(tmp_path, prompts={"query": "query " * 62}, default_prompt_name="query")
    with pytest.raises(CutawayError, match="no room for text beside the special tokens and the prompt"):
        ours.embed("good")


def test_truncated_vectors_equal_those_of_sentence_transformers(tmp_path):
    from sentence_transformers import SentenceTransformer

    bert(tmp_path, "none")
    as_embedder(tmp_path, prompts={"query": "query: "}, default_prompt_name="query")
    for side in ("right", "left"):
        edit_json(tmp_path / "tokenizer_config.json", truncation_side=side)
        texts = [MIXED, "red", MIXED * 40]
        expected = SentenceTransformer(str(tmp_path), device="cpu").encode(texts)
        vectors = cutaway.load(tmp_path, threads=1).embed(texts, too_long="truncate")
        np.testing.assert_allclose(vectors, expected, atol=1e-5)


def test_a_text_that_is_tokenised_in_pieces_keeps_its_place_among_short_ones(tmp_path):
    theirs, ours = bert(tmp_path, "classify")
    results = ours.classify(["red", "good " * 62 * 60 + "bad " * 62 * 20, "blue"])
    long = (3 * run(theirs, [GOOD] * 62) + run(theirs, [BAD] * 62)) / 4
    expected = [run(theirs, [RED]), long, run(theirs, [BLUE])]
    np.testing.assert_allclose([result.logits for result in results], expected, atol=1e-5)
