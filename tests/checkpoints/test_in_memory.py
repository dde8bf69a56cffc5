"""transformers models, configs and tokenizers that are already in memory, and configs as dicts."""

import gc
import json
import os
import tempfile
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from oracle import (
    AUTO,
    DECODERS,
    ENCODER_DECODERS,
    ENCODERS,
    RECENT,
    some_ids,
    their_logits,
    tiny,
)
from vocabularies import vocabulary_files, write_files

import cutaway
from cutaway import CutawayError

IDS = some_ids(20)


@pytest.mark.parametrize("family", [*DECODERS, *ENCODERS, "mpnet", *ENCODER_DECODERS, *RECENT])
def test_a_model_in_memory_is_the_model_that_it_saves(tmp_path, family):
    theirs = tiny(tmp_path, family)
    saved, target = cutaway.load(tmp_path), IDS[:5] if family in ENCODER_DECODERS else None
    for given in (theirs, theirs.config, theirs.config.to_dict()):
        assert cutaway.describe(given) == saved.architecture
    ours = cutaway.load(theirs)
    assert np.array_equal(ours.logits(IDS, target=target), saved.logits(IDS, target=target))


def test_it_draws_diffs_and_costs_with_the_class_and_type_that_it_has_now():
    config = transformers.LlamaConfig(num_hidden_layers=2, architectures=["LlamaForCausalLM"])
    with torch.device("meta"):
        theirs = transformers.LlamaForSequenceClassification(config).half()
    cost = cutaway.cost(theirs)
    assert (cost.model, cost.stored_as) == ("LlamaForSequenceClassification", "float16")
    assert cost.parameters == theirs.num_parameters()
    assert "LlamaForSequenceClassification" in cutaway.draw(theirs).text()
    assert "LlamaForSequenceClassification" in cutaway.diff(config, theirs).text()
    assert [one.model for one in cutaway.cost(config, {"model_type": "gpt2"})] == ["llama", "gpt2"]
    with pytest.raises(CutawayError, match="is on the meta device"):
        cutaway.load(transformers.LlamaForCausalLM(small_llama()).to("meta"))


def small_llama(**changes):
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 1}
    return transformers.LlamaConfig(**sizes | {"vocab_size": 67} | changes)


def test_a_dict_may_hold_numpys_numbers_and_a_dtype_and_is_not_changed():
    config = {"model_type": "gpt2", "n_layer": np.int64(2), "dtype": torch.bfloat16}
    cost = cutaway.cost(config)
    assert (cost.parameters, cost.stored_as) == (cutaway.cost("gpt2:layers=2").parameters, "bfloat16")
    assert cutaway.create(small_llama()).logits(IDS).shape == (20, 67)
    assert list(config) == ["model_type", "n_layer", "dtype"]


def test_a_t5_with_a_head_of_its_own_counts_it(tmp_path):
    theirs = tiny(tmp_path, "t5")
    theirs.lm_head.weight = torch.nn.Parameter(torch.randn_like(theirs.lm_head.weight))
    assert cutaway.cost(theirs).parameters == theirs.num_parameters()
    expected = their_logits(theirs, IDS, decoder_input_ids=IDS[:5])
    np.testing.assert_allclose(cutaway.load(theirs).logits(IDS, target=IDS[:5]), expected, atol=2e-4)


@pytest.mark.parametrize("backend", ["native", "torch"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16, torch.float64])
def test_the_copy_and_the_original_are_independent(tmp_path, backend, dtype):
    theirs = tiny(tmp_path / "theirs", "gpt_neox", tie_word_embeddings=True).to(dtype)
    ours, alive = cutaway.load(theirs, backend=backend), weakref.ref(theirs)
    theirs.save_pretrained(tmp_path / "theirs")  # `to` has rounded its RoPE frequencies too
    expected = their_logits(AUTO["next-token"].from_pretrained(tmp_path / "theirs", dtype=torch.float32), IDS)
    with torch.no_grad():
        for parameter in theirs.parameters():
            parameter.zero_()
    del theirs
    gc.collect()
    assert alive() is None
    np.testing.assert_allclose(ours.logits(IDS), expected, atol=2e-4)
    ours.save(tmp_path / "ours")
    again = AUTO["next-token"].from_pretrained(tmp_path / "ours", dtype=torch.float32)
    np.testing.assert_allclose(their_logits(again, IDS), expected, atol=2e-4)


def test_its_weights_reach_no_file(tmp_path, monkeypatch):
    """The model is large enough for the weight cache, as loading its folder shows."""
    theirs = transformers.LlamaForCausalLM(small_llama(hidden_size=128, vocab_size=40_000))
    theirs.save_pretrained(tmp_path / "saved")
    (watched := tmp_path / "watched").mkdir()
    monkeypatch.setitem(os.environ, "CUTAWAY_CACHE", str(watched / "cache"))
    monkeypatch.setattr(tempfile, "tempdir", str(watched))
    cutaway.load(theirs, tokenizer=byte_pairs(tmp_path / "words")).generate("Hello", max_tokens=2)
    assert not list(watched.iterdir())
    cutaway.load(tmp_path / "saved")
    assert list(watched.glob("cache/*.weights"))


def byte_pairs(folder):
    return transformers.GPT2Tokenizer.from_pretrained(write_files(folder, vocabulary_files("gpt2")))


def test_it_generates_and_chats_with_a_transformers_tokenizer_and_its_generation_config(tmp_path):
    tokenizer = byte_pairs(tmp_path / "words")
    tokenizer.add_tokens(["<new>"])
    tokenizer.chat_template = "{% for message in messages %}<new>{{ message.content }}{% endfor %}"
    theirs = tiny(tmp_path / "theirs", "llama", vocab_size=len(tokenizer))
    ids = tokenizer("Hello <new> there").input_ids
    greedy = theirs.generate(torch.tensor([ids]), max_new_tokens=8)[0, len(ids) :].tolist()
    theirs.generation_config.eos_token_id = greedy[4]
    ours = cutaway.load(theirs, tokenizer=tokenizer)
    assert ours.tokenize("Hello <new> there") == ids
    done = ours.generate(ids, max_tokens=8, temperature=0)
    assert (done.token_ids[:4], done.finish_reason) == (greedy[:4], "stop")
    ours.chat(max_tokens=2).send("Hello")
    ours.save(tmp_path / "ours")
    assert json.loads((tmp_path / "ours/generation_config.json").read_text())["eos_token_id"] == greedy[4]
    assert cutaway.load(theirs, tokenizer=tmp_path / "ours").tokenize("Hello <new> there") == ids
    with pytest.raises(CutawayError, match="tokenizer"):
        cutaway.load(theirs).tokenize("Hello")


def test_marians_tokenizer_outlives_the_files_that_it_was_copied_through(tmp_path):
    tokenizer = transformers.MarianTokenizer.from_pretrained(
        write_files(tmp_path, vocabulary_files("marian"))
    )
    ours = cutaway.load(tiny(tmp_path / "theirs", "marian", vocab_size=len(tokenizer)), tokenizer=tokenizer)
    ours.save(tmp_path / "ours")
    assert cutaway.load(tmp_path / "ours").tokenize("Hello there") == tokenizer("Hello there").input_ids


def test_two_models_in_memory_show_how_their_weights_moved(tmp_path):
    old, new = tiny(tmp_path / "old", "llama"), tiny(tmp_path / "new", "llama")
    with torch.no_grad():
        for parameter in new.parameters():
            parameter *= 1.25
    assert "The weights moved 25% in all" in cutaway.diff(old, new, weights=True).text()


def test_a_compiled_model_is_read_and_an_adapted_one_is_refused(tmp_path):
    from peft import LoraConfig, get_peft_model

    theirs = tiny(tmp_path, "llama")
    compiled = torch.compile(theirs, backend="eager")
    np.testing.assert_allclose(cutaway.load(compiled).logits(IDS), their_logits(theirs, IDS), atol=2e-4)
    adapted = get_peft_model(theirs, LoraConfig(init_lora_weights=False))
    with pytest.raises(CutawayError, match="merge_and_unload"):
        cutaway.load(adapted)
    expected = their_logits(adapted, IDS)
    np.testing.assert_allclose(cutaway.load(adapted.merge_and_unload()).logits(IDS), expected, atol=2e-4)


class Steered(transformers.LlamaForCausalLM):
    """A subclass may compute anything."""


@pytest.mark.parametrize(
    ("use", "message"),
    [
        (lambda: cutaway.describe({}), "There is no model_type"),
        (lambda: cutaway.describe({"model_type": "gpt2", "n_layer": {1}}), "only what a config.json can"),
        (lambda: cutaway.describe({"model_type": ["gpt2"]}), r"type \['gpt2'\] is not supported"),
        (lambda: cutaway.describe(transformers.FalconConfig()), "type 'falcon' is not supported"),
        (lambda: cutaway.describe(transformers.GPT2Config), "not by "),
        (lambda: cutaway.describe(torch.nn.Linear(1, 1)), "not by Linear"),
        (lambda: cutaway.load(Steered(small_llama())), "class Steered is not supported"),
        (lambda: cutaway.load(small_llama()), "a description with no weights"),
        (lambda: cutaway.load("gpt2", tokenizer="gpt2"), "is for a transformers model in memory"),
        (lambda: cutaway.create(transformers.LlamaModel(small_llama())), "Only load, describe"),
        (lambda: cutaway.train(transformers.LlamaModel(small_llama()), Path("a"), output="b"), "Only load"),
    ],
)
def test_what_cannot_be_read_is_refused_with_the_reason(use, message):
    with pytest.raises(CutawayError, match=message):
        use()
