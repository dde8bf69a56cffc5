"""The input as it was typed, and what was generated from it, for the captions of saved figures."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from cutaway.backends.protocol import Span
from cutaway.tasks.runner import Runner

_KEPT = 200  # characters at the end of a text, which is more than a caption shows


@dataclass(frozen=True)
class Typed:
    """What the user gave. Whatever is not a string, such as ids, is decoded from the run's tokens instead."""

    text: object = None
    pair: str | None = None
    target: object = None


def texts(runner: Runner, span: Span, typed: Typed, prompt: int) -> dict[str, Any]:
    """Returns the input's one or two texts, and for each step the text that follows them.

    That is the continuation so far, or an encoder-decoder's target. The first `prompt` of the span's ids
    were not generated.
    """
    tokenizer = runner.checkpoint.tokenizer

    def spelled(ids: Sequence[int], is_target: bool = False) -> str:
        if tokenizer is None:
            return " ".join(map(runner.token_name, ids))
        return (tokenizer.target if is_target else tokenizer).decode(list(ids))

    read, lengths = spelled(span.source or span.ids[:prompt]), range(prompt, len(span.ids) + 1)
    if isinstance(typed.target, str):
        following = [typed.target]
    elif span.source:
        following = [spelled(span.ids[1:length], is_target=True) for length in lengths]
    else:
        following = [spelled(span.ids[:length])[len(read) :] for length in lengths]
    given = [typed.text, *filter(None, [typed.pair])] if isinstance(typed.text, str) else [read]
    return {"texts": [text[-_KEPT:] for text in given], "following": [text[-_KEPT:] for text in following]}
