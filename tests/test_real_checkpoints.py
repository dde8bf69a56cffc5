"""Real weights against transformers in float32: exact on both backends, and int8 to its bars."""

from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest
import torch
from command import cutaway as command
from command import json_lines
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


def test_modernbert_gives_transformers_results_past_its_window():
    """The window is 128 tokens wide."""
    theirs, tokenizer = pretrained(PRESETS["modernbert-base"].repository, "masked")
    ids = tokenizer(PROSE).input_ids
    expected = log_probs(their_logits(theirs, ids))
    for ours in (real("modernbert-base"), cutaway.load("modernbert-base", backend="torch")):
        assert ours.architecture.parameter_count == theirs.num_parameters()
        assert ours.tokenize(PROSE) == ids and len(ids) > 3 * 128
        assert np.abs(log_probs(ours.logits(ids)) - expected).max() < 2e-3


def test_pythia_is_as_near_to_float64_as_transformers_is():
    """Its attention scores pass 100,000 from block 4 on, where float32 has steps of 0.008.

    So transformers' own two attentions differ by 0.05, and 2e-3 can be asked only of the early blocks.
    """
    native, eager = real("pythia-70m"), cutaway.load("pythia-70m", backend="torch")
    theirs, tokenizer = pretrained(PRESETS["pythia-70m"].repository, "next-token")
    assert native.architecture.parameter_count == theirs.num_parameters()
    ids = native.tokenize(PROSE)
    assert ids == tokenizer(PROSE).input_ids
    true = log_probs(their_logits(deepcopy(theirs).double(), ids))
    noise = np.abs(log_probs(their_logits(theirs, ids)) - true).max()
    with torch.no_grad():
        early = theirs(torch.tensor([ids]), output_hidden_states=True).hidden_states[3][0]
    for ours in (native, eager):
        found = log_probs(ours.logits(ids))
        assert np.abs(found - true).max() < 2 * noise
        assert (np.exp(true) * (true - found)).sum(1).mean() < 1e-5
        np.testing.assert_allclose(ours.trace(ids, "blocks.2")["blocks.2"], early, atol=2e-3)


def test_pythia_generates_as_transformers_does_from_the_command():
    theirs, tokenizer = pretrained(PRESETS["pythia-70m"].repository, "next-token")
    ids = tokenizer("The lighthouse stood on", return_tensors="pt").input_ids
    expected = tokenizer.decode(theirs.generate(ids, max_new_tokens=16, do_sample=False)[0, ids.shape[1] :])
    (done,) = json_lines(
        "generate", "pythia-70m", "The lighthouse stood on", "--max-tokens", 16, "--temperature", 0
    )
    assert done["text"] == expected


def test_int8_keeps_modernberts_fills_and_hidden_states():
    exact, rounded = real("modernbert-base"), real("modernbert-base", "int8")
    ids = exact.tokenize(PROSE)[:384]
    ids[3::7] = exact.tokenize("[MASK]")[1:2] * len(ids[3::7])
    one, other = (log_probs(model.logits(ids))[3::7] for model in (exact, rounded))
    assert 0 < (np.exp(one) * (one - other)).sum(1).mean() <= 0.003
    assert np.mean(one.argmax(1) == other.argmax(1)) >= 0.95
    assert (
        torch.cosine_similarity(*(torch.tensor(model.hidden(ids)) for model in (exact, rounded))).min()
        >= 0.99
    )
    assert (
        "Paris"
        in command(
            "fill", "modernbert-base", "The capital of France is [MASK].", "--precision", "int8"
        ).stdout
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


@pytest.mark.parametrize(
    ("name", "bar"), [("gpt2", 0.003), ("smollm2-135m-instruct", 0.008), ("pythia-70m", 0.012)]
)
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
