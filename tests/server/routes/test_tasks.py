"""Embeddings, fill, classify, the tokenizer and the list of models."""

import base64
from dataclasses import asdict
from functools import partial

import numpy as np
import openai
import pytest
import transformers

TEXTS = ["A cat sat.", "Ada Lovelace lived in London, and wrote.", "x"]


@pytest.fixture
def embed(client):
    return partial(client.embeddings.create, model="bert")


def vectors(reply):
    assert [one.index for one in reply.data] == list(range(len(reply.data)))
    return np.array([one.embedding for one in reply.data], np.float32)


def test_embeddings_have_unit_length_in_each_encoding_and_input_form(embed, local):
    expected, ids = (
        local["bert"].embed(TEXTS, normalize=True),
        [local["bert"].tokenize(text) for text in TEXTS],
    )
    for asked in ({"input": TEXTS}, {"input": TEXTS, "encoding_format": "float"}, {"input": ids}):
        reply = embed(**asked)
        np.testing.assert_array_equal(vectors(reply), expected)
        assert reply.usage.prompt_tokens == reply.usage.total_tokens == sum(map(len, ids))
    for one in (TEXTS[0], ids[0]):
        packed = embed(input=one, encoding_format="base64").data[0].embedding
        np.testing.assert_array_equal(np.frombuffer(base64.b64decode(packed), "<f4"), expected[0])


@pytest.mark.parametrize(
    ("model", "ids"),
    [("bert", [9906, 1917]), ("bert", [101, 9906]), ("bert", [9906, 102]), ("lab/gpt", [9906, 1917])],
)
def test_token_ids_that_may_be_another_tokenizers_are_refused_unless_vouched_for(embed, local, model, ids):
    """9906 and 1917 are "Hello world" to OpenAI's tokenizer. GPT-2's adds no special tokens."""
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embed(model=model, input=[ids])
    (found,) = vectors(embed(model=model, input=[ids], extra_body={"add_special_tokens": False}))
    mean = local[model].hidden(ids).mean(0)
    np.testing.assert_allclose(found, mean / np.linalg.norm(mean), atol=1e-6)


def test_a_start_token_alone_is_believed_only_if_the_rest_is_how_the_model_spells_a_text(embed):
    own = vectors(embed(model="started", input=[50256, 15496, 995]))
    np.testing.assert_array_equal(own, vectors(embed(model="started", input="Hello world")))
    with pytest.raises(openai.BadRequestError, match="check_embedding_ctx_length=False"):
        embed(model="started", input=[50256, 64, 64])  # "a" twice, but "aa" is one token


def test_fewer_dimensions_are_normalised_again(embed):
    leading = vectors(embed(input=TEXTS))[:, :5]
    expected = leading / np.linalg.norm(leading, axis=1, keepdims=True)
    np.testing.assert_allclose(vectors(embed(input=TEXTS, dimensions=5)), expected, atol=1e-6)


def test_a_text_is_truncated_only_on_request_and_is_flagged(embed, server):
    reply = embed(input=["a", "a " * 99], extra_body={"too_long": "truncate"})
    assert [one.truncated for one in reply.data] == [False, True]
    assert "warning" not in server.log


def results(server, path, **body):
    data = server.post(path, body).json()["data"]
    assert [one.pop("index") for one in data] == list(range(len(data)))
    return data


def test_fill_gives_what_the_library_does(server, local):
    texts = ["A [MASK] sat.", "[MASK] [MASK]!"]
    for options in ({"top_k": 3}, {"candidates": ["cat", "damnation"], "pair": "Who?"}):
        expected = [asdict(local["bert"].fill(text, **options)) for text in texts]
        assert results(server, "/fill", model="bert", input=texts, **options) == expected


@pytest.mark.parametrize(
    ("name", "texts", "pair"),
    [("labels", TEXTS, None), ("labels", "query", TEXTS), ("labels", TEXTS, TEXTS), ("tags", TEXTS, None)],
)
def test_classify_gives_what_the_library_does(server, local, name, texts, pair):
    expected = [asdict(one) for one in local[name].classify(texts, pair)]
    assert results(server, "/classify", model=name, input=texts, pair=pair) == expected


def test_the_tokenizer_routes_default_to_the_first_model(server):
    theirs, text = transformers.AutoTokenizer.from_pretrained("openai-community/gpt2"), "Hi 🦙 , x != y"
    ids = server.post("/tokenize", {"prompt": text, "add_special_tokens": False}).json()["tokens"]
    assert ids == theirs(text).input_ids
    assert server.post("/detokenize", {"tokens": ids}).json() == {"prompt": text}
    assert server.request("GET", "/tokenizer_info").json()["eos_token"] == theirs.eos_token
    assert "im_start" in server.request("GET", "/tokenizer_info?model=chat").json()["chat_template"]
    for special, expected in ((True, [101, 1037, 102]), (False, [1037])):
        body = {"model": "bert", "prompt": "a", "add_special_tokens": special}
        assert server.post("/tokenize", body).json()["tokens"] == expected


def test_models_are_listed_and_found_with_a_slash_in_either_form(server, client, folders):
    assert [model.id for model in client.models.list()] == list(folders)
    card = client.models.retrieve("lab/gpt")
    assert (card.id, card.object, card.head, card.context) == ("lab/gpt", "model", "next-token", 400)
    for path in ("lab/gpt", "lab%2Fgpt"):
        assert server.request("GET", f"/v1/models/{path}").json() == card.to_dict()
