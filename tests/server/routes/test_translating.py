"""/v1/completions with an encoder-decoder, and with beams."""

import json

import openai
import pytest
from recipes import lively_weights
from serving import serving

import cutaway

SOURCE = "Once upon a time"


@pytest.fixture(scope="module")
def translator(tmp_path_factory):
    """Its generation config asks for three beams."""
    folder = tmp_path_factory.mktemp("translator")
    architecture = cutaway.describe(
        "tiny-transformer:layers=1,encoder.layers=1,width=16,vocab=50265,context=40"
    )
    cutaway.create(architecture, lively_weights(architecture), tokenizer="roberta-base").save(folder)
    (folder / "generation_config.json").write_text(json.dumps({"num_beams": 3, "decoder_start_token_id": 2}))
    return cutaway.load(folder)


@pytest.fixture(scope="module")
def translating(translator):
    with serving(translator.folder, "--name=mt") as running:
        yield running.client


def test_an_encoder_decoder_decodes_as_in_the_library_and_is_not_cut_at_sixteen_tokens(
    translating, translator
):
    prompts = [SOURCE, "Hi"]
    expected, reply = translator.generate(prompts), translating.completions.create(model="mt", prompt=prompts)
    assert [choice.text for choice in reply.choices] == [done.text for done in expected]
    assert reply.usage.completion_tokens == sum(len(done.token_ids) for done in expected) > 32
    assert reply.usage.prompt_tokens == sum(len(translator.tokenize(prompt)) for prompt in prompts)
    chunks = translating.completions.create(model="mt", prompt=SOURCE, stream=True, logprobs=1)
    choices = [chunk.choices[0] for chunk in chunks]
    assert "".join(choice.text for choice in choices) == expected[0].text
    assert sum(len(choice.logprobs.tokens) for choice in choices) == len(expected[0].token_ids)


@pytest.mark.parametrize(
    ("keys", "options"),
    [
        ({"num_beams": 1}, {"beams": 1}),
        ({"beams": 2, "no_repeat_ngram_size": 1}, {"beams": 2, "no_repeat_ngram": 1}),
        ({"temperature": 0.5, "seed": 1}, {"temperature": 0.5, "seed": 1, "top_p": 1}),
        ({"do_sample": True, "seed": 1}, {"temperature": 1, "seed": 1, "top_p": 1}),
        ({"n": 2, "seed": 1}, {"temperature": 1, "seed": 1, "top_p": 1}),
    ],
)
def test_a_request_overrides_the_checkpoint(translating, translator, keys, options):
    reply = translating.completions.create(model="mt", prompt=SOURCE, max_tokens=8, extra_body=keys)
    assert reply.choices[0].text == translator.generate(SOURCE, max_tokens=8, **options).text


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"prompt": " one" * 50}, "source has 52 tokens, but the encoder of mt holds 40"),
        ({"beams": 2, "temperature": 1}, "Beams do not sample"),
        ({"beams": 2, "n": 2}, "Beams give one text"),
        ({"beams": 17}, "beams"),
        ({"echo": True, "logprobs": 1}, "does not predict its prompt"),
    ],
)
def test_what_cannot_be_done_is_a_bad_request(translating, keys, message):
    with pytest.raises(openai.BadRequestError, match=message):
        translating.completions.create(model="mt", prompt=SOURCE, extra_body=keys)


def test_an_encoder_decoder_does_not_chat(translating):
    with pytest.raises(openai.BadRequestError, match="is an encoder-decoder"):
        translating.chat.completions.create(model="mt", messages=[{"role": "user", "content": "Hi"}])


def test_a_decoder_only_model_searches_with_beams(client, local):
    keys = {"beams": 3, "min_tokens": 6}
    reply = client.completions.create(model="lab/gpt", prompt=SOURCE, max_tokens=6, extra_body=keys)
    assert reply.choices[0].text == local["lab/gpt"].generate(SOURCE, max_tokens=6, **keys).text
    messages = [{"role": "user", "content": "Hi"}]
    reply = client.chat.completions.create(model="chat", messages=messages, max_tokens=6, extra_body=keys)
    assert reply.choices[0].message.content == local["chat"].chat(max_tokens=6, **keys).send("Hi").text
