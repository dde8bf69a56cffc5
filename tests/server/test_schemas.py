"""Every key of a request is honoured, refused, or unable to change the answer."""

import re
from typing import get_type_hints

import pytest
import transformers
from openai.types import chat, completion_create_params, embedding_create_params

HELLO = {"role": "user", "content": "Hello"}
GOOD = {
    "/v1/completions": {"model": "lab/gpt", "prompt": "a", "seed": 0, "max_tokens": 2},
    "/v1/chat/completions": {"model": "chat", "messages": [HELLO], "seed": 0, "max_tokens": 2},
    "/v1/embeddings": {"model": "bert", "input": "a"},
    "/fill": {"model": "bert", "input": "[MASK]"},
    "/classify": {"model": "labels", "input": "a"},
    "/tokenize": {"prompt": "a"},
    "/detokenize": {"tokens": [1]},
    "/explore": {"model": "labels", "prompt": "a"},
}
TEXT, CHAT, EMBED, FILL, CLASSIFY, TOKENIZE, *_ = GOOD


def answer(server, path, change):
    response = server.post(path, GOOD[path] | change)
    assert response.status_code == 200, response.text
    return {key: value for key, value in response.json().items() if key not in ("id", "created")}


@pytest.mark.parametrize(
    ("path", "change", "named"),
    [
        *((path, {"never_heard_of": False}, "never_heard_of") for path in GOOD),
        *((path, {"truncate_prompt_tokens": 1}, "truncate_prompt_tokens") for path in (TEXT, CHAT, EMBED)),
        *((path, {"add_special_tokens": False}, "add_special_tokens") for path in (EMBED, FILL, CLASSIFY)),
        (CLASSIFY, {"text_pair": "b"}, "text_pair: .* Send it as pair"),
        (TEXT, {"skip_special_tokens": True}, "skip_special_tokens"),
        (TEXT, {"typical_p": 0.5}, "typical_p"),
        (TEXT, {"max_completion_tokens": 1}, "max_completion_tokens"),
        (TEXT, {"stream_options": {"continuous_usage_stats": True}}, "stream_options.continuous_usage_stats"),
        (TEXT, {"\ud800": 1}, "not supported"),
        (CHAT, {"regex": "yes|no"}, "regex"),
        (CHAT, {"add_special_tokens": True}, "add_special_tokens"),
        (CHAT, {"reasoning_effort": "high"}, "reasoning_effort"),
        (CHAT, {"messages": [HELLO, HELLO | {"name": "Ada"}]}, r"messages\[1\].name: The chat template"),
        (CHAT, {"messages": [HELLO | {"reasoning_content": "Hm."}]}, "does not use reasoning_content"),
        (CHAT, {"messages": [HELLO | {"images": ["AAAA"]}]}, r"messages\[0\].images"),
        (CHAT, {"messages": [HELLO | {"content": [{"type": "text", "text": "a", "weight": 2}]}]}, "weight"),
        (CHAT, {"messages": [HELLO | {"content": [{"type": "text", "refusal": "a"}]}]}, "under the key text"),
        (CHAT, {"messages": [{"role": "assistant", "content": None}]}, "no content"),
        (TOKENIZE, {"messages": [HELLO]}, "messages"),
    ],
)
def test_a_key_that_could_change_the_answer_is_refused_by_name(server, path, change, named):
    response = server.post(path, GOOD[path] | change)
    assert response.status_code == 400
    assert re.search(named, response.json()["error"]["message"])


def test_an_option_in_the_url_is_refused(server):
    assert server.post("/classify?too_long=error", GOOD[CLASSIFY]).json()["error"]["param"] == "too_long"
    assert server.post("/classify?api-version=1", GOOD[CLASSIFY]).status_code == 200


@pytest.mark.parametrize(
    ("path", "change"),
    [
        (TEXT, {"n": 1, "best_of": 1, "logit_bias": {}, "logprobs": None, "stop": [], "suffix": ""}),
        (TEXT, {"user": "u", "num_beams": 1, "min_tokens": 0, "top_k": -1, "skip_special_tokens": False}),
        (CHAT, {"store": True, "tools": [], "tool_choice": "auto", "parallel_tool_calls": False}),
        (
            CHAT,
            {"service_tier": "auto", "metadata": {"a": "b"}, "stream_options": {"include_obfuscation": True}},
        ),
        (CHAT, {"messages": [HELLO | {"type": "text", "name": "", "tool_calls": [], "annotations": []}]}),
        (CHAT, {"messages": [HELLO | {"content": [{"type": "text", "text": "Hello", "cache_control": {}}]}]}),
        (EMBED, {"user": "u", "add_special_tokens": True, "never_heard_of": None}),
    ],
)
def test_what_clients_send_at_neutral_values_changes_nothing(server, path, change):
    assert answer(server, path, change) == answer(server, path, {})


@pytest.mark.parametrize(
    ("path", "params"),
    [
        (TEXT, completion_create_params.CompletionCreateParamsBase),
        (CHAT, chat.completion_create_params.CompletionCreateParamsBase),
        (EMBED, embedding_create_params.EmbeddingCreateParams),
    ],
)
def test_every_option_of_the_official_client_may_be_null(server, path, params):
    nulls = dict.fromkeys(get_type_hints(params).keys() - GOOD[path].keys())
    assert answer(server, path, nulls) == answer(server, path, {})


def test_a_completion_can_leave_out_the_special_tokens(server, folders):
    theirs = transformers.AutoTokenizer.from_pretrained(folders["thinker"])
    for special in (True, False):
        asked = {"model": "thinker", "prompt": "a b", "max_tokens": 0, "echo": True, "logprobs": 0}
        (choice,) = answer(server, TEXT, asked | {"add_special_tokens": special})["choices"]
        assert choice["logprobs"]["tokens"] == ["<s>"] * special + ["a", " b"] + ["</s>"] * special
        assert len(choice["logprobs"]["text_offset"]) == len(
            theirs("a b", add_special_tokens=special).input_ids
        )


@pytest.mark.parametrize(("max_tokens", "max_new_tokens", "made"), [(256, 3, 3), (2, 3, 2), (None, 20, 20)])
def test_lm_evals_second_limit_on_new_tokens_holds(server, max_tokens, max_new_tokens, made):
    limits = {"max_tokens": max_tokens, "max_new_tokens": max_new_tokens, "ignore_eos": True}
    assert answer(server, TEXT, limits)["usage"]["completion_tokens"] == made


def test_a_refusal_that_is_sent_back_is_what_the_assistant_said(server):
    def after(**said):
        return answer(server, CHAT, {"messages": [HELLO, {"role": "assistant", **said}, HELLO]})["choices"]

    expected = after(content="I cannot.")
    assert after(content=None, refusal="I cannot.") == expected != after(content="")
    assert after(content=[{"type": "refusal", "refusal": "I cannot."}]) == expected


def test_a_name_and_reasoning_reach_a_template_that_uses_them(server, folders, local):
    messages = [
        {"role": "user", "content": "2+2?", "name": "Ada"},
        {"role": "assistant", "content": "4", "reasoning_content": "Add them."},
        {"role": "user", "content": "3+3?"},
    ]
    theirs = transformers.AutoTokenizer.from_pretrained(folders["thinker"])
    ids = theirs.apply_chat_template(messages, add_generation_prompt=True)["input_ids"]
    assert "Ada: 2+2?\nassistant: <think>Add them.</think>4" in theirs.decode(ids)
    reply = answer(server, CHAT, {"model": "thinker", "messages": messages, "temperature": 0})
    assert reply["usage"]["prompt_tokens"] == len(ids)
    expected = local["thinker"].generate(ids, max_tokens=2, temperature=0).text
    assert reply["choices"][0]["message"]["content"] == expected
