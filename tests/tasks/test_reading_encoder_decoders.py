"""`classify` and `embed` with an encoder-decoder, and `embed` with MPNet, against transformers."""

import numpy as np
import pytest
import torch
from readers import Reader, words

BACKENDS = ["native", "torch"]


@pytest.mark.parametrize("backend", BACKENDS)
def test_bart_classifies_texts_pairs_and_chunks(tmp_path, backend):
    reader = Reader(tmp_path, "bart", "classify", ("a", "b", "c"), backend)
    inputs = [(words(9),), (words(5), words(7, 3)), ("w1 </s> w2",), ("w1 </s>", "</s> w2"), ("",)]
    results = reader.ours.classify([one[0] for one in inputs], [(*one, None)[1] for one in inputs])
    np.testing.assert_allclose(
        [one.logits for one in results], [reader.logits(*one) for one in inputs], atol=1e-5
    )
    halves = (reader.logits(words(40)) + reader.logits(words(40, 40))) / 2
    np.testing.assert_allclose(reader.ours.classify(words(80)).logits, halves, atol=1e-5)


@torch.no_grad()
def states(reader, text):
    encoder = reader.theirs.get_encoder() if reader.theirs.config.is_encoder_decoder else reader.theirs
    return encoder(reader.tokenizer(text, return_tensors="pt").input_ids).last_hidden_state[0].numpy()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize(
    ("family", "head"), [("t5", None), ("bart", None), ("bart", "classify"), ("mpnet", "none")]
)
def test_a_vector_is_pooled_from_the_encoders_output(tmp_path, family, head, backend):
    reader, texts = Reader(tmp_path, family, head, backend=backend), [words(9), words(3, 20)]
    for pooling, pool in [
        ("mean", lambda x: x.mean(0)),
        ("first", lambda x: x[0]),
        ("last", lambda x: x[-1]),
    ]:
        wanted = [pool(states(reader, text)) for text in texts]
        np.testing.assert_allclose(reader.ours.embed(texts, pooling=pooling), wanted, atol=2e-5)
    by_ids = reader.ours.embed_ids(map(reader.ours.tokenize, texts))
    assert np.array_equal(by_ids, reader.ours.embed(texts)) and by_ids.token_counts == [11, 5]
    halves = (states(reader, words(40)).mean(0) + states(reader, words(40, 40)).mean(0)) / 2
    np.testing.assert_allclose(reader.ours.embed(words(80)), halves, atol=2e-5)


def test_embedding_does_not_run_the_decoder(tmp_path):
    model, ran = Reader(tmp_path, "t5", None, backend="torch").ours, set()
    for name, module in model.module.named_modules():
        module.register_forward_hook(lambda *_, name=name: ran.add(name))
    model.embed("w1 w2")
    assert any(name.startswith("encoder.blocks") for name in ran)
    assert not any(name.startswith(("blocks", "head")) for name in ran)
