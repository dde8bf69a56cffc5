"""Real weights against transformers in float32: exact on both backends, and int8 to its bars."""

from pathlib import Path

import numpy as np
import pytest
import torch
from oracle import log_probs, pretrained, real, their_logits

import cutaway
from cutaway.architecture.presets import PRESETS

PROSE = (Path(__file__).parent / "prose.txt").read_text()
# The longest input to try. SmolLM2's whole context would take minutes.
LENGTHS = {
    "gpt2": 1024,
    "distilgpt2": 1024,
    "bert-base-uncased": 512,
    "bert-base-cased": 512,
    "roberta-base": 512,
    "smollm2-135m-instruct": 600,
}


@pytest.mark.parametrize("name", LENGTHS)
def test_both_backends_give_transformers_results(name):
    native, eager = real(name), cutaway.load(name, backend="torch")
    assert native.architecture.recipe == PRESETS[name].recipe
    theirs, tokenizer = pretrained(PRESETS[name].repository, native.architecture.head)
    assert native.architecture.parameter_count == theirs.num_parameters()
    ids = native.tokenize(PROSE * 3)
    assert ids == tokenizer(PROSE * 3).input_ids
    for length in (1, 2, 37, LENGTHS[name]):
        expected = log_probs(their_logits(theirs, ids[:length]))
        for ours in (native, eager):
            assert np.abs(log_probs(ours.logits(ids[:length])) - expected).max() < 2e-3, length
    np.testing.assert_allclose(native.hidden(ids[:37]), their_logits(theirs.base_model, ids[:37]), atol=2e-3)
    if native.architecture.causal:
        greedy = theirs.generate(torch.tensor([ids[:9]]), max_new_tokens=24, do_sample=False)[0, 9:].tolist()
        for ours in (native, eager):
            done = ours.generate(ids[:9], max_tokens=24, temperature=0)
            assert (done.token_ids, done.text) == (greedy, tokenizer.decode(greedy))
    else:
        pair = tokenizer("Who built it?", "Nobody knows.")
        expected = their_logits(theirs, pair.pop("input_ids"), **pair)
        for ours in (native, eager):
            assert (
                np.abs(log_probs(ours.logits("Who built it?", "Nobody knows.")) - log_probs(expected)).max()
                < 2e-3
            )


@pytest.mark.parametrize("name", ["t5-small", "flan-t5-small"])
def test_both_backends_give_transformers_results_with_an_encoder(name):
    native, eager = real(name), cutaway.load(name, backend="torch")
    assert native.architecture.recipe == PRESETS[name].recipe
    theirs, tokenizer = pretrained(PRESETS[name].repository, "seq2seq")
    assert native.architecture.parameter_count == theirs.num_parameters()
    ids = native.tokenize(PROSE * 3)
    assert ids == tokenizer(PROSE * 3).input_ids
    for length in (1, 37, 512):
        source, target = ids[-length:], [0, *ids[: length // 3]]
        expected = log_probs(their_logits(theirs, source, decoder_input_ids=target))
        for ours in (native, eager):
            assert np.abs(log_probs(ours.logits(source, target=target)) - expected).max() < 2e-3, length


def test_mpnet_gives_the_vectors_of_sentence_transformers():
    """Its config names the masked-LM class, but it stores no head."""
    from sentence_transformers import SentenceTransformer

    name, texts = "sentence-transformers/all-mpnet-base-v2", ["Hi", *PROSE.split(". ")[:4], PROSE[:1200]]
    expected = SentenceTransformer(name, device="cpu").encode(texts)
    for ours in (real(name), cutaway.load(name, backend="torch")):
        assert np.abs(ours.embed(texts) - expected).max() < 1e-4


@pytest.mark.parametrize(("name", "bar"), [("gpt2", 0.003), ("smollm2-135m-instruct", 0.008)])
def test_int8_keeps_a_decoders_distribution(name, bar):
    ids = real(name).tokenize(PROSE)[:384]
    exact, rounded = (log_probs(real(name, precision).logits(ids)) for precision in ("exact", "int8"))
    assert 0 < (np.exp(exact) * (exact - rounded)).sum(1).mean() <= bar
    assert np.mean(exact.argmax(1) == rounded.argmax(1)) >= 0.9
    losses = [-table[range(len(ids) - 1), ids[1:]].mean() for table in (exact, rounded)]
    assert np.exp(losses[1]) == pytest.approx(np.exp(losses[0]), rel=0.02)


def test_int8_keeps_an_embedders_vectors():
    name, texts = "sentence-transformers/all-MiniLM-L6-v2", PROSE.split(". ")
    cosines = (real(name).embed(texts) * real(name, "int8").embed(texts)).sum(1)
    assert 0.99 <= cosines.min() < 0.99999


@pytest.mark.parametrize("name", ["bert-base-uncased", "bert-base-cased"])
def test_int8_keeps_berts_hidden_states(name):
    """Every token has a floor, and so does the share that falls below 0.99, as docs/performance.md says."""
    first, *ids, last = real(name).tokenize(PROSE)
    windows = [[first, *ids[start : start + 126], last] for start in range(0, len(ids), 126)]
    exact, rounded = (
        np.concatenate([real(name, precision).hidden(window) for window in windows])
        for precision in ("exact", "int8")
    )
    cosines = torch.cosine_similarity(torch.tensor(exact), torch.tensor(rounded)).numpy()
    assert 0.9995 <= cosines.mean() < 1
    assert cosines[np.concatenate(windows) != real(name).tokenize(".")[1]].min() >= 0.99
    assert cosines.min() >= 0.96 and np.count_nonzero(cosines < 0.99) <= 1
