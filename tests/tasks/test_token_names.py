"""Tokens' bytes join to the text's own, in either kind of vocabulary."""

import tokenizers
from oracle import real

import cutaway
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer
from cutaway.server.logprobs import label_of
from cutaway.tasks.token_names import token_bytes

TEXT = " a 🦙 歪\N{REPLACEMENT CHARACTER}" + "".join(map(chr, range(0x7F, 0x200)))


def spelt(tokenizer, text):
    return b"".join(token_bytes(tokenizer, token) for token in tokenizer.encode(text, special=False).ids)


def test_a_byte_level_vocabulary_has_a_distinct_label_for_every_token():
    tokenizer = real("gpt2")._runner.tokenizer
    assert spelt(tokenizer, TEXT) == TEXT.encode()
    padded = cutaway.create("tiny-gpt:layers=1,vocab=50304", tokenizer="gpt2")  # 47 ids stand for no token
    assert len({label_of(padded.tokenizer, token) for token in range(50304)}) == 50304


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
