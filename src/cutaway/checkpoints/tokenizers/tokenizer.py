"""A checkpoint's tokenizer. Its settings never change after loading, so threads can share it."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import tokenizers
from tokenizers import AddedToken, Encoding, decoders, models, normalizers, pre_tokenizers, processors

from cutaway.checkpoints.tokenizers.long_text import check_room_to_tokenise
from cutaway.errors import CutawayError, check_choice
from cutaway.io.files import read_json, read_text, replacing
from cutaway.io.limits import MAX_HAND_WRITTEN

# What each special token is usually called, for the files that do not say.
_USUAL = {
    "bos_token": ("<s>", "<|endoftext|>"),
    "eos_token": ("</s>", "<|endoftext|>"),
    "unk_token": ("[UNK]", "<unk>"),
    "sep_token": ("[SEP]",),
    "cls_token": ("[CLS]",),
    "pad_token": ("[PAD]", "<pad>"),
    "mask_token": ("[MASK]", "<mask>"),
}
_BERT_FLAGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_LONG = 32_768  # characters


class Tokenizer:
    def __init__(self, core: tokenizers.Tokenizer, settings: dict[str, Any]) -> None:
        """`settings` is as in tokenizer_config.json."""
        side = settings.get("truncation_side") or (core.truncation or {}).get("direction", "right")
        check_choice("truncation_side", side, ("left", "right"))
        self.truncation_side: Literal["left", "right"] = side  # the end of a text that truncation removes
        # Some files pad or cut every text. The tasks decide on both, and say so.
        core.no_padding()
        core.no_truncation()
        if isinstance(core.decoder, decoders.WordPiece):
            core.decoder = decoders.WordPiece(core.decoder.prefix, cleanup=False)
        self.core = core
        self.settings = settings

    def encode(self, text: str, pair: str | None = None, special: bool = True) -> Encoding:
        """With `special`, wrapped in the tokens that the model expects, such as [CLS] and [SEP]."""
        for part in (text, pair or ""):
            check_text(part)
        with _blaming("The tokenizer cannot encode this text"):
            if (length := len(text) + len(pair or "")) > _LONG:
                check_room_to_tokenise(length)
                # Only the batch form lets other threads run meanwhile.
                whole = text if pair is None else (text, pair)
                return self.core.encode_batch([whole], add_special_tokens=special)[0]
            return self.core.encode(text, pair, add_special_tokens=special)

    def decode(self, ids: list[int]) -> str:
        return str(self.core.decode(ids, skip_special_tokens=False))

    def piece(self, token: int) -> str:
        """One token as it reads in the middle of a text: with a space first, if it begins a word."""
        alone = self.decode([token])
        return alone if self._byte_level else self.decode([token, token]).removeprefix(alone)

    @cached_property
    def _byte_level(self) -> bool:
        return isinstance(self.core.decoder, decoders.ByteLevel)

    def special(self, role: str) -> str | None:
        """The token with a role such as "mask_token"."""
        return _special(self.core, self.settings, role)

    def special_id(self, role: str) -> int | None:
        token = self.special(role)
        return None if token is None else int(self.core.token_to_id(token) or 0)

    @cached_property
    def special_ids(self) -> frozenset[int]:
        return frozenset(
            index for index, token in self.core.get_added_tokens_decoder().items() if token.special
        )

    def unused_ids(self, vocab: int) -> list[int]:
        """The ids below `vocab` that stand for no token, as in an embedding padded to a round size."""
        if self.core.get_vocab_size(with_added_tokens=False) >= vocab:
            return []
        return [index for index in range(vocab) if self.core.id_to_token(index) is None]

    def save(self, folder: Path) -> None:
        # Under any other class, transformers rebuilds the tokenizer instead of reading the file.
        settings = self.settings | {"tokenizer_class": "PreTrainedTokenizerFast"}
        settings["truncation_side"] = self.truncation_side
        settings |= {role: token for role in _USUAL if (token := self.special(role))}
        if (start := self.special("cls_token")) and any(self.encode(start, start).type_ids):
            settings["model_input_names"] = ["input_ids", "token_type_ids", "attention_mask"]
        for name, text in (
            ("tokenizer.json", self.core.to_str()),
            ("tokenizer_config.json", json.dumps(settings, indent=2)),
        ):
            with replacing(folder / name) as draft:
                draft.write_text(text, encoding="utf-8")


@contextmanager
def _blaming(fault: str) -> Iterator[None]:
    """The library raises nothing narrower than Exception, and a panic in its Rust is not even that."""
    try:
        yield
    except (CutawayError, MemoryError):
        raise
    except BaseException as error:
        if not isinstance(error, Exception) and type(error).__name__ != "PanicException":
            raise
        raise CutawayError(f"{fault}: {str(error).rstrip('.')}.") from None


def check_text(text: object) -> None:
    if not isinstance(text, str):
        raise CutawayError(f"Expected text, but got {type(text).__name__}.")
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise CutawayError(
            f"The text is not valid Unicode at character {error.start:,}. Convert it to UTF-8."
        ) from None


def _content(token: Any) -> str | None:
    content = token.get("content") if isinstance(token, dict) else token
    return content.encode(errors="replace").decode() if isinstance(content, str) else None


def _special(core: tokenizers.Tokenizer, settings: dict[str, Any], role: str) -> str | None:
    named = _content(settings.get(role))
    candidates = (named,) if named else _USUAL[role]
    return next((token for token in candidates if core.token_to_id(token) is not None), None)


def read_tokenizer(folder: Path) -> Tokenizer | None:
    """None if the folder has no tokenizer."""
    settings: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        if (folder / name).exists():
            settings |= read_json(folder / name)
    if (folder / "chat_template.jinja").exists():
        settings["chat_template"] = read_text(folder / "chat_template.jinja", MAX_HAND_WRITTEN)
    for name, reader in (
        ("tokenizer.json", _whole),
        ("vocab.txt", _word_pieces),
        ("vocab.json", _byte_pairs),
    ):
        if (folder / name).exists():
            with _blaming(f"The tokenizer {folder / name} is damaged"):
                return Tokenizer(reader(folder / name, settings), settings)
    return None


def _whole(path: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    core = tokenizers.Tokenizer.from_str(read_text(path))
    # In transformers, BERT's tokenizers put their own flags over the file's. The generic ones do not.
    generic = settings.get("tokenizer_class") in ("PreTrainedTokenizerFast", "TokenizersBackend")
    if isinstance(core.normalizer, normalizers.BertNormalizer) and not generic:
        for key in _BERT_FLAGS.keys() & settings.keys():
            setattr(core.normalizer, _BERT_FLAGS[key], settings[key])
    return core


def _word_pieces(path: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    # Not splitlines: some vocabularies have tokens that Unicode counts as line ends.
    vocab = {token: index for index, token in enumerate(read_text(path).removesuffix("\n").split("\n"))}
    unknown, start, end = (
        _content(settings.get(role)) or _USUAL[role][0] for role in ("unk_token", "cls_token", "sep_token")
    )
    core = tokenizers.Tokenizer(models.WordPiece(vocab, unk_token=unknown))
    core.normalizer = normalizers.BertNormalizer(
        handle_chinese_chars=settings.get("tokenize_chinese_chars", True),
        strip_accents=settings.get("strip_accents"),
        lowercase=settings.get("do_lower_case", True),
    )
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.BertProcessing((end, vocab[end]), (start, vocab[start]))
    core.decoder = decoders.WordPiece()
    return _with_added_tokens(core, path.parent, settings)


def _byte_pairs(path: Path, settings: dict[str, Any]) -> tokenizers.Tokenizer:
    lines = read_text(path.with_name("merges.txt")).split("\n")
    merges = [
        (left, right)
        for line in lines
        if line and not line.startswith("#version")
        for left, right in [line.split(" ")]
    ]
    vocab = read_json(path)
    core = tokenizers.Tokenizer(models.BPE(vocab, merges))
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=settings.get("add_prefix_space", False))
    core.decoder = decoders.ByteLevel()
    if {"<s>", "</s>", "<mask>"} <= vocab.keys():
        core.post_processor = processors.RobertaProcessing(
            ("</s>", vocab["</s>"]), ("<s>", vocab["<s>"]), add_prefix_space=False
        )
    return _with_added_tokens(core, path.parent, settings)


def _with_added_tokens(
    core: tokenizers.Tokenizer, folder: Path, settings: dict[str, Any]
) -> tokenizers.Tokenizer:
    listed = {int(index): token for index, token in settings.get("added_tokens_decoder", {}).items()}
    if (folder / "added_tokens.json").exists():
        listed = {
            index: {"content": token} for token, index in read_json(folder / "added_tokens.json").items()
        } | listed
    core.add_tokens([AddedToken(**listed[index]) for index in sorted(listed)])
    present = {token for role in _USUAL if (token := _special(core, settings, role))}
    core.add_special_tokens(
        [AddedToken(token, lstrip=token == "<mask>", normalized=False) for token in present]
    )
    return core
