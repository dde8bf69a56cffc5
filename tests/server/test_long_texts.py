"""A long text is read as the library reads it, up to 64 contexts. A longer one costs little to refuse."""

import json
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict
from pathlib import Path

import numpy as np
import pytest

LONG = "good " * 70 + "bad " * 70  # over two contexts of the encoders
LIMIT = 64 * 64  # tokens


def first(server, path, **body):
    return server.post(path, body).json()["data"][0]


def test_all_of_a_long_text_is_read_by_default(server, local):
    found = first(server, "/v1/embeddings", model="bert", input=LONG)
    expected = local["bert"].embed(LONG, normalize=True, too_long="chunk")
    np.testing.assert_allclose(found["embedding"], expected, atol=1e-6)
    assert not found["truncated"]
    for name in ("labels", "tags"):
        expected = asdict(local[name].classify(LONG, too_long="chunk"))
        assert first(server, "/classify", model=name, input=LONG) == {"index": 0, **expected}


def test_the_flag_sets_the_default_and_a_request_overrides_it(permissive):
    asked = {"model": "labels", "input": LONG}
    assert first(permissive, "/classify", **asked)["truncated"]
    assert not first(permissive, "/classify", **asked, too_long="chunk")["truncated"]
    assert permissive.post("/classify", asked | {"too_long": "error"}).status_code == 400


@pytest.mark.parametrize(
    ("path", "body", "key"),
    [
        ("/v1/embeddings", {"model": "bert"}, "input"),
        ("/classify", {"model": "labels"}, "input"),
        ("/classify", {"model": "labels", "input": "a"}, "pair"),
        ("/tokenize", {"model": "bert"}, "prompt"),
    ],
)
def test_the_limit_is_64_contexts(server, path, body, key):
    assert server.post(path, body | {key: "a " * LIMIT}).status_code == 200
    error = server.post(path, body | {key: "a " * (LIMIT + 1)}).json()["error"]
    assert (error["code"], "64 contexts" in error["message"]) == ("context_length_exceeded", True)


def test_detokenize_takes_what_tokenize_gives_and_no_more(server):
    ids = server.post("/tokenize", {"model": "bert", "prompt": "a " * LIMIT}).json()["tokens"]
    for tokens, status in ((ids, 200), ([*ids, 1], 400)):
        assert server.post("/detokenize", {"model": "bert", "tokens": tokens}).status_code == status


@pytest.mark.parametrize(("name", "kept"), [("labels", "good "), ("last-words", "bad ")])
def test_truncation_past_the_limit_keeps_the_end_that_the_tokenizer_names(server, local, name, kept):
    found = first(
        server, "/classify", model=name, input="good " * 20_000 + "bad " * 20_000, too_long="truncate"
    )
    assert (found["logits"], found["truncated"]) == (local[name].classify(kept * 62).logits, True)


def test_many_texts_keep_their_order_across_batches(server, local):
    texts = [f"{index} " * 50 for index in range(200)]
    reply = server.post("/v1/embeddings", {"model": "bert", "input": texts}).json()
    expected = local["bert"].embed(texts, normalize=True)
    assert [one["index"] for one in reply["data"]] == list(range(200))
    np.testing.assert_allclose([one["embedding"] for one in reply["data"]], expected, atol=1e-6)
    assert reply["usage"]["total_tokens"] == 200 * 52


def requests_with(text):
    """For each route, a request that refuses or truncates the text if it is huge."""
    return [
        ("/v1/completions", {"model": "chat", "prompt": text, "max_tokens": 1}),
        (
            "/v1/chat/completions",
            {"model": "chat", "messages": [{"role": "user", "content": text}], "max_tokens": 1},
        ),
        ("/v1/embeddings", {"model": "bert", "input": text}),
        ("/classify", {"model": "labels", "input": "a", "pair": text}),
        ("/classify", {"model": "labels", "input": text, "too_long": "chunk"}),
        ("/fill", {"model": "bert", "input": f"[MASK] {text}"}),
        ("/tokenize", {"model": "chat", "prompt": text}),
        ("/explore", {"model": "labels", "prompt": text}),
    ]


def megabytes(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) * 1024 / 1e6


@pytest.mark.skipif(sys.platform != "linux", reason="It reads the server's memory from /proc.")
def test_texts_of_3_mb_take_under_100_mb_on_every_route_even_four_at_once(permissive):
    def send(request):
        body = json.dumps(request[1], ensure_ascii=False).encode()
        return permissive.request(
            "POST", request[0], {"Content-Type": "application/json"}, data=body
        ).status_code

    assert set(map(send, requests_with("To be"))) == {200}
    before = megabytes(permissive, "VmHWM")
    with ThreadPoolExecutor(4) as clients:
        statuses = list(clients.map(send, requests_with("To be, or not. " * 200_000)))
    assert statuses == [400, 400, 200, 200, 400, 400, 400, 413]
    for request in requests_with("中国🦙" * 300_000)[:2] * 8:  # and refused ones do not pile up
        assert send(request) == 400
    assert megabytes(permissive, "VmHWM") - before < 100
