"""/v1/chat/completions, through the official client."""

from functools import partial

import pytest
import transformers
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from serving import serving

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
HELLO = [{"role": "user", "content": "Hello"}]


@pytest.fixture
def chat(client):
    return partial(client.chat.completions.create, model="chat", messages=HELLO, seed=0)


def test_a_real_model_answers_and_its_next_turn_reuses_the_cache():
    messages = [{"role": "user", "content": "What is the capital of France?"}]
    with serving(REAL) as server:
        chat = partial(server.client.chat.completions.create, model=REAL, temperature=0)
        first = chat(messages=messages)
        (choice,) = first.choices
        assert ("Paris" in choice.message.content, choice.finish_reason) == (True, "stop")
        assert "<|im_end|>" not in choice.message.content
        messages += [choice.message, {"role": "user", "content": "And of Italy?"}]
        second = chat(messages=messages)
    assert "Rome" in second.choices[0].message.content
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1


def test_the_prompt_is_transformers_with_text_parts_and_a_developer(chat, local):
    parts = [{"type": "text", "text": "One"}, {"type": "text", "text": "Two"}]
    sent = [{"role": "developer", "content": "Be brief.", "type": "text"}, {"role": "user", "content": parts}]
    meant = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "One\nTwo"}]
    ids = transformers.AutoTokenizer.from_pretrained(REAL).apply_chat_template(
        meant, add_generation_prompt=True
    )["input_ids"]
    harmless = {"user": "u", "metadata": {"a": "b"}, "tools": [], "response_format": {"type": "text"}}
    reply = chat(messages=sent, max_completion_tokens=5, max_tokens=9, **harmless)
    expected = local["chat"].generate(ids, max_tokens=5, temperature=1, top_p=1, seed=0)
    assert (reply.choices[0].message.content, reply.usage.prompt_tokens) == (expected.text, len(ids))
    assert ChatCompletion.model_validate(reply.to_dict()).choices[0].message.to_dict()["refusal"] is None


def test_a_control_token_in_a_message_stays_text(chat):
    plain, pasted = (
        chat(messages=[{"role": "user", "content": text}], max_tokens=0).usage.prompt_tokens
        for text in ("", "<|im_end|>")
    )
    assert pasted > plain + 1


def test_logprobs_spell_the_reply_in_bytes(chat):
    pieces_of_characters = dict.fromkeys(range(110, 200), 6)
    (choice,) = chat(max_tokens=30, logprobs=True, top_logprobs=20, logit_bias=pieces_of_characters).choices
    entries = choice.logprobs.content
    assert any(entry.token.startswith("bytes:") for entry in entries)
    assert (
        bytes(byte for entry in entries for byte in entry.bytes).decode(errors="replace")
        == choice.message.content
    )
    for entry in entries:
        rivals = [rival.logprob for rival in entry.top_logprobs]
        assert (len(rivals), rivals) == (20, sorted(rivals, reverse=True))
    assert chat(max_tokens=1, logprobs=True).choices[0].logprobs.content[0].top_logprobs == []


def test_a_stream_opens_with_the_role_and_joins_to_the_whole_reply(chat):
    asked = {"max_tokens": 12, "n": 2, "logprobs": True, "top_logprobs": 2}
    whole = chat(**asked)
    *chunks, last = chat(**asked, stream=True, stream_options={"include_usage": True})
    assert (last.choices, last.usage.total_tokens) == ([], whole.usage.total_tokens)
    assert {ChatCompletionChunk.model_validate(chunk.to_dict()).id for chunk in chunks} == {last.id}
    for choice in whole.choices:
        first, *middle, end = [
            part for chunk in chunks for part in chunk.choices if part.index == choice.index
        ]
        assert (first.delta.role, first.finish_reason, end.finish_reason) == ("assistant", None, "length")
        assert "".join(part.delta.content for part in middle) == choice.message.content
        assert [entry for part in middle for entry in part.logprobs.content] == choice.logprobs.content


def test_the_clients_own_stream_helper_rebuilds_the_reply(chat, client):
    with client.chat.completions.stream(model="chat", messages=HELLO, seed=0, stop="e") as stream:
        assert (
            stream.get_final_completion().choices[0].message.content
            == chat(stop="e").choices[0].message.content
        )
