"""The tokens with which a checkpoint's texts start and end."""

import pytest
import torch
import transformers
from oracle import AUTO, edit_json, log_probs, their_logits, tiny

import cutaway


@pytest.fixture(scope="module")
def gpt2_tokenizer():
    return transformers.AutoTokenizer.from_pretrained("openai-community/gpt2")


def test_the_tokenizers_start_token_wins_over_a_word_in_the_config(tmp_path, gpt2_tokenizer):
    theirs = tiny(tmp_path, "gpt2", vocab_size=50257, bos_token_id=1000)
    gpt2_tokenizer.save_pretrained(tmp_path)
    ids = gpt2_tokenizer.encode("Good morning")
    logs = log_probs(their_logits(theirs, [gpt2_tokenizer.bos_token_id, *ids]))
    expected = sum(logs[place, token] for place, token in enumerate(ids))
    assert cutaway.load(tmp_path).score("Good morning").log_prob == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("start", "scored"), [(2, 2), (9, 1)], ids=["a special token", "a word"])
def test_the_configs_start_token_counts_only_if_it_is_special(tmp_path, tiny_bert, start, scored):
    tiny_bert(tmp_path)
    edit_json(tmp_path / "tokenizer.json", post_processor=None)
    edit_json(tmp_path / "tokenizer_config.json", tokenizer_class="PreTrainedTokenizerFast")
    theirs = tiny(tmp_path, "gpt2", bos_token_id=start)
    logs = log_probs(their_logits(theirs, [start, 5, 8][2 - scored :]))
    expected = sum(logs[place, token] for place, token in enumerate([5, 8][-scored:]))
    assert cutaway.load(tmp_path).score("London calling").log_prob == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize(("generation", "length"), [("its own", 8), ("no end token", 8), ("no file", 3)])
def test_the_generation_config_overrides_the_configs_end_token(tmp_path, generation, length):
    def greedy():
        model = AUTO["next-token"].from_pretrained(tmp_path)
        return model.generate(torch.tensor([[5, 6]]), max_new_tokens=8, do_sample=False)[0, 2:].tolist()

    tiny(tmp_path, "llama")
    edit_json(tmp_path / "config.json", eos_token_id=greedy()[2])
    if generation == "no end token":
        edit_json(tmp_path / "generation_config.json", "eos_token_id")
    elif generation == "no file":
        (tmp_path / "generation_config.json").unlink()
    expected = greedy()
    assert len(expected) == length
    assert list(cutaway.load(tmp_path).generate([5, 6], max_tokens=8, temperature=0).token_ids) == expected
