"""Tokens' bytes join to the text's own, in either kind of vocabulary."""

import tokenizers
from oracle import real

from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.tasks.token_names import Spelling

TEXT = " a 🦙 歪\N{REPLACEMENT CHARACTER}" + "".join(map(chr, range(0x7F, 0x200)))


def spelt(tokenizer, text):
    return b"".join(map(Spelling(tokenizer).bytes, tokenizer.encode(text, special=False).ids))


def test_a_byte_level_vocabulary_has_a_distinct_label_for_every_token():
    tokenizer = real("gpt2")._runner.tokenizer
    assert spelt(tokenizer, TEXT) == TEXT.encode()
    assert len(set(map(Spelling(tokenizer).label, range(50304)))) == 50304  # the last 47 stand for no token


def test_a_sentencepiece_style_vocabulary_keeps_its_spaces_and_bytes():
    vocab = {f"<0x{byte:02X}>": byte for byte in range(256)} | {"▁": 256, "a": 257}
    core, steps = (
        tokenizers.Tokenizer(tokenizers.models.BPE(vocab, [], byte_fallback=True)),
        tokenizers.decoders,
    )
    core.decoder = steps.Sequence(
        [steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1)]
    )
    assert spelt(Tokenizer(core, {}), TEXT.replace(" ", "▁")) == TEXT.encode()
