"""A client learns nothing of another's prompts, nor of where the models are kept."""

import shutil
from functools import partial
from itertools import count

import pytest
from oracle import some_ids
from serving import serving

_SEEDS = count(100)


@pytest.fixture
def secret():
    """A prompt that no other test has sent."""
    return some_ids(60, seed=next(_SEEDS))


def ask(server, prompt, **options):
    body = {"model": "endless", "prompt": prompt, "max_tokens": 1, "ignore_eos": True} | options
    return server.post("/v1/completions", body).json()


def cached(server, prompt, **options):
    return ask(server, prompt, **options)["usage"]["prompt_tokens_details"]["cached_tokens"]


def saying(token, times):
    """Options under which the reply is known."""
    return {"logit_bias": {token: 100}, "max_tokens": times}


def test_only_a_request_with_all_of_a_prompt_and_its_reply_reuses_them(server, secret):
    ask(server, secret, **saying(7, 6))
    for guess in (secret[:30], secret, secret + [7] * 5, [*secret[:-1], 0, *[7] * 6]):
        assert cached(server, [*guess, 99]) == 0
    assert cached(server, secret + [7] * 6 + [99]) == 65


@pytest.mark.parametrize("length", [1, 3])
def test_a_reply_that_is_easy_to_guess_does_not_confirm_a_guess_at_its_prompt(server, secret, length):
    ask(server, secret, **saying(7, length))
    assert cached(server, secret + [7] * length + [99]) == 0


@pytest.mark.parametrize("key", ["prompt_cache_key", "cache_salt"])
def test_a_cache_key_shares_prefixes_with_those_who_know_it_and_no_others(server, secret, key):
    ask(server, secret, **saying(7, 6), **{key: "ours"})
    whole = secret + [7] * 6 + [99]
    assert cached(server, whole) == cached(server, whole, **{key: "theirs"}) == 0
    assert cached(server, [*secret[:30], 99], **{key: "ours"}) == 30


def test_an_empty_key_is_no_key(server, secret):
    assert [cached(server, secret, prompt_cache_key="") for _ in range(2)] == [0, 0]


def test_the_prompts_of_one_request_share_their_prefix(server, secret):
    assert cached(server, [[*secret, 1], [*secret, 2]]) == 60


def test_a_request_in_flight_or_broken_off_shares_nothing(server, client, secret):
    stream = client.completions.create(model="endless", prompt=secret, stream=True, **saying(13, 200_000))
    next(stream)
    assert cached(server, [*secret, 13, 99]) == 0
    stream.close()
    server.wait_for(queued=0, running=0)
    assert cached(server, [*secret, 13, 98]) == 0


def test_a_planted_guess_is_not_disturbed_by_a_prompt_that_begins_with_it(server, secret):
    ask(server, secret[:30], prompt_cache_key="guesser")
    ask(server, secret)
    assert cached(server, [*secret[:30], 99], prompt_cache_key="guesser") == 30


def test_a_flag_shares_with_everyone_who_has_no_key(permissive, secret):
    probe = partial(cached, permissive, model="chat")
    assert [probe(secret), probe(secret), probe(secret, prompt_cache_key="mine")] == [0, 59, 0]


def test_a_named_model_never_shows_its_path(folders, tmp_path):
    for name in ("chat", "bert"):
        shutil.copytree(folders[name], tmp_path / "hush-hush" / name)
    (tmp_path / "hush-hush/bert/modules.json").write_text("{")  # only an embedding is stopped by it
    models = (f"{tmp_path}/hush-hush/chat:layers=2", tmp_path / "hush-hush/bert")
    with serving(*models, "--name=talker", "--name=reader") as server:
        refusals = [
            server.post(path, {"model": name} | body)
            for name, path, body in (
                ("talker", "/v1/completions", {"prompt": [1] * 500}),
                ("talker", "/v1/completions", {"prompt": [10**6]}),
                ("talker", "/classify", {"input": "a"}),
                ("talker", "/detokenize", {"tokens": [-1]}),
                ("reader", "/v1/completions", {"prompt": "a"}),
                ("reader", "/v1/embeddings", {"input": "a"}),
                ("reader", "/fill", {"input": "a " * 61 + "[MASK]", "candidates": ["antidisestablishment"]}),
            )
        ]
        answers = [
            server.post("/explore", {"model": "talker", "prompt": "a"}),
            *(
                server.request("GET", path)
                for path in ("/", "/v1/models", "/tokenizer_info", "/openapi.json")
            ),
        ]
    for response in refusals:
        assert response.status_code == 400, response.url
        assert "talker" in response.text or "reader" in response.text
    assert all(response.ok for response in answers)
    assert [response.text[:200] for response in refusals + answers if "hush" in response.text] == []
