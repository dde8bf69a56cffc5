"""Writes tokens and their log-probabilities in the two forms that OpenAI uses."""

import codecs
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from cutaway.results import ModelTokenizer, TokenLogProbs

_VERY_UNLIKELY = -9999.0  # JSON has no minus infinity


def label_of(tokenizer: ModelTokenizer, token: int) -> str:
    """A token's text, or "bytes:" and its bytes if they are not whole characters."""
    data = tokenizer.token_bytes(token)
    try:
        return data.decode() or _by_id(token)
    except UnicodeDecodeError:
        return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)


def _by_id(token: int) -> str:
    """The label of a token that has no text, or whose text another token shares."""
    return f"token_id:{token}"


class Offsets:
    """Where each token of a text starts, in characters."""

    def __init__(self, tokenizer: ModelTokenizer, start: int = 0) -> None:
        self._tokenizer = tokenizer
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._reached = start

    def of(self, tokens: Iterable[int]) -> Iterator[int]:
        """The offsets of these tokens, which follow those of earlier calls."""
        for token in tokens:
            spelt = self._tokenizer.token_bytes(token)
            # Unless this token starts with a continuation byte, any unfinished character ends here, broken.
            if not b"\x80" <= spelt < b"\xc0":
                self._reached += len(self._decoder.decode(b"", final=True))
            yield self._reached
            self._reached += len(self._decoder.decode(spelt))


def offsets_in_text(spans: Iterable[tuple[int, int]]) -> Iterator[int]:
    """Where each token starts, from the tokenizer's own spans. Those hold even if it normalises the text."""
    reached = 0
    for start, end in spans:  # a span may leave out a word's space, and a special token's is empty
        yield min(start, reached) if start < end else reached
        reached = max(reached, end)


def in_columns(
    tokenizer: ModelTokenizer, tokens: Sequence[int], scored: Sequence[TokenLogProbs], offsets: Iterable[int]
) -> dict[str, Any]:
    """The form of /v1/completions. A prompt's first token has no log-probability."""
    unscored = [None] * (len(tokens) - len(scored))
    return {
        "tokens": [label_of(tokenizer, token) for token in tokens],
        "token_logprobs": [*unscored, *(max(one.log_prob, _VERY_UNLIKELY) for one in scored)],
        "top_logprobs": [*unscored, *(_by_label(tokenizer, one) for one in scored)],
        "text_offset": list(offsets),
    }


def _by_label(tokenizer: ModelTokenizer, scored: TokenLogProbs) -> dict[str, float]:
    own, labelled = label_of(tokenizer, scored.token), dict[str, float]()
    for token, log_prob in (dict(_top_tokens(scored)) | {scored.token: scored.log_prob}).items():
        label = label_of(tokenizer, token)
        clashes = token != scored.token and (label == own or label in labelled)  # two ids may be spelt alike
        labelled[_by_id(token) if clashes else label] = max(log_prob, _VERY_UNLIKELY)
    return labelled


def in_rows(tokenizer: ModelTokenizer, scored: Sequence[TokenLogProbs]) -> dict[str, Any]:
    """The form of /v1/chat/completions."""

    def entry(token: int, log_prob: float) -> dict[str, Any]:
        return {
            "token": label_of(tokenizer, token),
            "logprob": max(log_prob, _VERY_UNLIKELY),
            "bytes": list(tokenizer.token_bytes(token)),
        }

    content = [
        entry(one.token, one.log_prob) | {"top_logprobs": [entry(*rival) for rival in _top_tokens(one)]}
        for one in scored
    ]
    return {"content": content, "refusal": None}


def _top_tokens(scored: TokenLogProbs) -> Iterator[tuple[int, float]]:
    return zip(scored.top_tokens.tolist(), scored.top_log_probs.tolist(), strict=True)
