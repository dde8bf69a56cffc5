"""Builds a tokenizer from vocab.txt, or from vocab.json with or without merges.txt."""

from pathlib import Path

import tokenizers
from tokenizers import Regex, decoders, models, normalizers, pre_tokenizers

from cutaway.checkpoints.tokenizers.classes import Kind
from cutaway.checkpoints.tokenizers.settings import Settings, named_tokens
from cutaway.errors import CutawayError
from cutaway.io.files import read_json, read_text

# How Qwen splits a text into words. Unlike GPT-2, it takes digits one at a time. Since 3.5, a combining mark
# counts as a letter.
QWEN_WORDS = {
    kind: r"(?i:'s|'t|'re|'ve|'m|'ll|'d)"
    rf"|[^\r\n\p{{L}}\p{{N}}]?{letter}+|\p{{N}}| ?[^\s{letters}\p{{N}}]+[\r\n]*"
    r"|\s*[\r\n]+|\s+(?!\S)|\s+"
    for kind, letter, letters in (("qwen2", r"\p{L}", r"\p{L}"), ("qwen3.5", r"[\p{L}\p{M}]", r"\p{L}\p{M}"))
}


def word_pieces(path: Path, settings: Settings) -> tokenizers.Tokenizer:
    vocab = {line.rstrip(): index for index, line in enumerate(_lines(path))}
    core = tokenizers.Tokenizer(
        models.WordPiece(vocab, unk_token=str(named_tokens(settings).get("unk_token")))
    )
    core.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.decoder = decoders.WordPiece()
    return core


def byte_pairs(path: Path, settings: Settings, kind: Kind) -> tokenizers.Tokenizer:
    merges = [
        (left, right)
        for line in _lines(path.with_name("merges.txt"))
        if line and not line.startswith("#version")
        for left, right in [line.split(" ")]
    ]
    core = tokenizers.Tokenizer(models.BPE(read_json(path), merges))
    to_bytes = pre_tokenizers.ByteLevel(
        add_prefix_space=bool(settings.get("add_prefix_space")), use_regex=kind not in QWEN_WORDS
    )
    core.pre_tokenizer, core.decoder = to_bytes, decoders.ByteLevel()
    if kind == "neox" or kind in QWEN_WORDS:
        core.normalizer = normalizers.NFC()
    if kind in QWEN_WORDS:
        core.pre_tokenizer = pre_tokenizers.Sequence(
            [pre_tokenizers.Split(Regex(QWEN_WORDS[kind]), "isolated"), to_bytes]
        )
    return core


def piece_list(path: Path, settings: Settings) -> tokenizers.Tokenizer:
    """Numbers the pieces that something else has split a text into."""
    vocab, unknown = read_json(path), str(named_tokens(settings).get("unk_token"))
    if unknown not in vocab:
        raise CutawayError(f"{path.name} lacks the unk_token {unknown!r}. Name one that it has.")
    core = tokenizers.Tokenizer(models.WordLevel(vocab, unknown))
    core.decoder = decoders.Metaspace()
    return core


def _lines(path: Path) -> list[str]:
    # Not splitlines: some vocabularies have tokens that Unicode counts as line ends.
    return [line.removesuffix("\r") for line in read_text(path).removesuffix("\n").split("\n")]
