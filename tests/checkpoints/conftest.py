"""Tiny folders with a tokenizer, as transformers saves them."""

import pytest
import transformers
from oracle import tiny

WORDS = "[PAD] [UNK] [CLS] [SEP] [MASK] London lo ##ndon calling who wrote emma jane austen did query"


@pytest.fixture
def tiny_bert():
    """A function that saves a tiny cased BERT with the given head, and returns the model."""

    def save(folder, head="none", **changes):
        model = tiny(folder, "bert", head, **changes)
        vocab = {word: index for index, word in enumerate(WORDS.split())}
        transformers.BertTokenizer(vocab, do_lower_case=False).save_pretrained(folder)
        (folder / "vocab.txt").write_text("\n".join(vocab) + "\n")
        return model

    return save
