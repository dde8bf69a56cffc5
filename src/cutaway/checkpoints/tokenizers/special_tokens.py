"""Puts a tokenizer's special tokens, such as [CLS] and [SEP], around token ids that are already known."""

from collections.abc import Sequence
from typing import NamedTuple

from tokenizers import Encoding

from cutaway.checkpoints.tokenizers.long_text import stream_ids
from cutaway.checkpoints.tokenizers.tokenizer import Tokenizer, check_text

_PLACEHOLDER = 2**32 - 2  # no vocabulary reaches this id or the next, which stand for the two texts


class ModelInput(NamedTuple):
    ids: list[int]
    type_ids: list[int]  # the segment of each token
    starts: list[int]  # the index in `ids` at which each of the texts begins


def encode_input(tokenizer: Tokenizer, text: str, pair: str | None = None) -> ModelInput:
    """A text or a pair with its special tokens. A long one is tokenised in pieces."""
    texts = [text] if pair is None else [text, pair]
    for one in texts:
        check_text(one)
    return with_special_tokens(tokenizer, *(list(stream_ids(tokenizer, one)) for one in texts))


def with_special_tokens(tokenizer: Tokenizer, *texts: Sequence[int]) -> ModelInput:
    """What `tokenizer.encode` would give for one text or a pair, from the ids of each alone."""
    placeholders = [Encoding() for _ in texts]
    for index, placeholder in enumerate(placeholders):
        placeholder.pad(1, pad_id=_PLACEHOLDER + index, pad_type_id=index)
    layout = tokenizer.core.post_process(placeholders[0], placeholders[1] if len(texts) > 1 else None)
    result = ModelInput([], [], [0] * len(texts))
    for token, type_id in zip(layout.ids, layout.type_ids, strict=True):
        ids: Sequence[int] = [token]
        if token >= _PLACEHOLDER:
            ids = texts[token - _PLACEHOLDER]
            result.starts[token - _PLACEHOLDER] = len(result.ids)
        result.ids.extend(ids)
        result.type_ids.extend([type_id] * len(ids))
    return result
