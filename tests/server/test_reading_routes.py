"""/answer, zero-shot /classify, and an encoder-decoder's embeddings. The library gives the results."""

from dataclasses import asdict

import numpy as np
import pytest
from readers import LIMIT, NLI, Reader, words
from serving import serving


@pytest.fixture(scope="module")
def readers(tmp_path_factory):
    return {
        "reader": Reader(tmp_path_factory.mktemp("reader"), "bert", "answer"),
        "judge": Reader(tmp_path_factory.mktemp("judge"), "bart", "classify", NLI),
    }


@pytest.fixture(scope="module")
def served(readers):
    with serving(
        *(one.folder for one in readers.values()), *(f"--name={name}" for name in readers)
    ) as server:
        yield server


def listed(results):
    return [{"index": index, **asdict(one)} for index, one in enumerate(results)]


def test_answers_are_the_librarys(served, readers):
    asked = {"question": "w1", "context": [words(5), words(200)]}
    for options in ({}, {"top_k": 3, "max_tokens": 2, "allow_no_answer": True}):
        reply = served.post("/answer", {"model": "reader", **asked, **options}).json()
        assert reply["data"] == listed(readers["reader"].ours.answer(**asked, **options))


@pytest.mark.parametrize(
    "options", [{}, {"labels": ["w3", "{w4}"], "template": "{} w5", "problem": "multi-label"}]
)
def test_an_encoder_decoders_labels_are_the_librarys(served, readers, options):
    texts = ["w1", words(100)]
    reply = served.post("/classify", {"model": "judge", "input": texts, **options}).json()
    assert reply["data"] == listed(readers["judge"].ours.classify(texts, **options))


def test_an_encoder_decoders_vectors_are_the_librarys(served, readers):
    model = readers["judge"].ours
    for given in (words(9), model.tokenize(words(9))):
        reply = served.post("/v1/embeddings", {"model": "judge", "input": given}).json()
        np.testing.assert_allclose(
            reply["data"][0]["embedding"], model.embed(words(9), normalize=True), atol=1e-6
        )
        assert reply["usage"]["prompt_tokens"] == 11


@pytest.mark.parametrize(
    ("path", "change", "status", "message"),
    [
        ("/answer", {"model": "judge"}, 400, "cannot answer questions"),
        ("/answer", {"context": ["w1", " "]}, 400, "Context 1 is empty"),
        ("/answer", {"question": words(50)}, 400, "The question has 50 tokens"),
        ("/answer", {"context": words(64 * LIMIT + 1)}, 400, "Split the context"),
        ("/answer", {"handle_impossible_answer": True}, 400, "not supported"),
        ("/classify", {"labels": ["w1", "w1"]}, 400, "2 times"),
        ("/classify", {"labels": ["w1"], "template": "w2"}, 400, "has no {}"),
        ("/classify", {"labels": list(map(str, range(256))), "input": [words(50)] * 200}, 413, "repeats"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_mistake_is_explained(served, path, change, status, message):
    good = (
        {"model": "reader", "question": "w1", "context": "w2"}
        if path == "/answer"
        else {"model": "judge", "input": "w1"}
    )
    response = served.post(path, good | change)
    assert response.status_code == status and message in response.json()["error"]["message"]
