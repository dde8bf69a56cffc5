"""How likely a text is, token by token and word by word."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from cutaway.backends.protocol import Span
from cutaway.checkpoints.tokenizers.tokenizer import check_text
from cutaway.errors import CutawayError
from cutaway.tasks.likelihood import chosen_log_probs, next_token_log_probs
from cutaway.tasks.runner import Runner


@dataclass(frozen=True)
class TokenScore:
    token: str
    id: int
    start: int  # where it lies in the text, in characters
    end: int
    log_prob: float | None  # natural log; None for a first token that has nothing before it
    surprisal: float | None  # the same in bits, negated


@dataclass(frozen=True)
class WordScore:
    word: str  # what lies between spaces
    log_prob: float | None
    surprisal: float | None


@dataclass(frozen=True)
class Score:
    log_prob: float | None  # summed over the tokens that were scored; None if there were none
    surprisal: float | None
    tokens: list[TokenScore]
    words: list[WordScore]


@dataclass(frozen=True)
class _Text:
    """A text, and the sequence whose tokens at `places` spell it."""

    text: str
    ids: list[int]
    places: list[int]
    offsets: list[tuple[int, int]]
    words: Sequence[object] = ()  # for each place, which of the tokenizer's words it is a piece of
    segments: list[int] | None = None


def score(
    runner: Runner,
    texts: Sequence[str],
    pairs: Sequence[str | None],
    context: str,
    bos: bool,
    within_word: bool,
) -> list[Score]:
    runner.require_head("score text", "next-token", "masked")
    check_text(context)
    runner.refuse_huge(context, *texts, *pairs)
    if runner.architecture.head == "masked":
        prepared = [
            _masked_text(runner, text, pair, context) for text, pair in zip(texts, pairs, strict=True)
        ]
        log_probs: Iterator[Sequence[float | None]] = _pseudo_log_probs(runner, prepared, within_word)
    else:
        runner.require_causal("score text")
        if within_word or any(pair is not None for pair in pairs):
            raise CutawayError(
                f"pair and within_word are for masked models. With {runner.name}, use context."
            )
        prepared = [_causal_text(runner, text, context, bos) for text in texts]
        wanted = [(one.ids, len([place for place in one.places if place])) for one in prepared]
        log_probs = next_token_log_probs(runner, wanted)
    return [_summary(runner, one, own) for one, own in zip(prepared, log_probs, strict=True)]


def _causal_text(runner: Runner, text: str, context: str, bos: bool) -> _Text:
    """The context's trailing space goes with the text, and no token spans the two."""
    check_text(text)
    stem, encode = context.rstrip(" "), runner.tokenizer.encode
    before, whole = encode(stem, special=False).ids, encode(context + text, special=False)
    if whole.ids[: len(before)] == before:
        own, offsets, shift = whole.ids[len(before) :], whole.offsets[len(before) :], len(context)
    else:
        apart = encode(context[len(stem) :] + text, special=False)
        own, offsets, shift = apart.ids, apart.offsets, len(context) - len(stem)
    start = runner.checkpoint.start_token() if bos else None
    ids = list(runner.span([*([] if start is None else [start]), *before, *own]).ids)
    _check_length(runner, len(ids) - 1, len(before) + len(own))
    return _Text(text, ids, list(range(len(ids) - len(own), len(ids))), _shifted(offsets, shift))


def _masked_text(runner: Runner, text: str, pair: str | None, context: str) -> _Text:
    """A pair is scored too. Its characters are counted as if it followed the text after a space."""
    check_text(text)
    whole = runner.tokenizer.encode(context + text, pair)
    if (
        whole.char_to_token(max(0, len(context) - 1)) == whole.char_to_token(len(context))
        and context[-1:].strip()
    ):
        context += " "  # or one token would span the context and the text
        whole = runner.tokenizer.encode(context + text, pair)
    _check_length(runner, len(whole), len(whole))
    shifts = {0: len(context), 1: -len(text) - 1}
    places, offsets, words = [], [], []
    for place, (owner, word, (start, end)) in enumerate(
        zip(whole.sequence_ids, whole.word_ids, whole.offsets, strict=True)
    ):
        if owner is not None and (not context or end > shifts[owner]):
            places.append(place)
            offsets += _shifted([(start, end)], shifts[owner])
            words.append((owner, word))
    spelt = text if pair is None else f"{text} {pair}"
    return _Text(
        spelt, list(runner.span(whole.ids).ids), places, offsets, words, runner.segments(whole.type_ids)
    )


def _shifted(offsets: list[tuple[int, int]], shift: int) -> list[tuple[int, int]]:
    return [(max(0, start - shift), max(0, end - shift)) for start, end in offsets]


def _check_length(runner: Runner, needed: int, tokens: int) -> None:
    if needed > runner.architecture.context:
        advice = (
            "Split it" if runner.architecture.head == "masked" else "Split it, or measure it with perplexity"
        )
        raise CutawayError(
            f"The text has {tokens:,} tokens, but {runner.name} holds {runner.architecture.context:,}. "
            f"{advice}."
        )


def _pseudo_log_probs(runner: Runner, texts: list[_Text], within_word: bool) -> Iterator[list[float]]:
    """Each token is masked in turn. Within a word, the pieces after it can be hidden as well."""
    mask = runner.mask_id

    def masked(one: _Text, index: int) -> Span:
        ids = list(one.ids)
        for place, word in zip(one.places[index:], one.words[index:], strict=True):
            if place == one.places[index] or (within_word and word == one.words[index]):
                ids[place] = mask
        return Span(ids, one.segments, rows=[one.places[index]])

    logits = runner.values((masked(one, index) for one in texts for index in range(len(one.places))), "head")
    for one in texts:
        yield [chosen_log_probs(next(logits), [one.ids[place]])[0] for place in one.places]


def _summary(runner: Runner, one: _Text, scored: Sequence[float | None]) -> Score:
    log_probs = [*[None] * (len(one.places) - len(scored)), *scored]
    tokens = [
        TokenScore(
            runner.tokenizer.piece(one.ids[place]), one.ids[place], *offsets, *_in_both_units(log_prob)
        )
        for place, offsets, log_prob in zip(one.places, one.offsets, log_probs, strict=True)
    ]
    # A token of spaces counts towards the word after it.
    found = list(re.finditer(r"\S+", one.text))
    ends = [word.end() for word in found]
    shares: list[list[float | None]] = [[] for _ in found]
    for token in tokens if found else ():
        shares[min(bisect_right(ends, token.start), len(found) - 1)].append(token.log_prob)
    words = [
        WordScore(word[0], *_in_both_units(None if None in share else _total(share)))
        for word, share in zip(found, shares, strict=True)
    ]
    return Score(*_in_both_units(_total(log_probs)), tokens, words)


def _total(log_probs: Sequence[float | None]) -> float | None:
    known = [log_prob for log_prob in log_probs if log_prob is not None]
    return math.fsum(known) if known else None


def _in_both_units(log_prob: float | None) -> tuple[float | None, float | None]:
    return log_prob, None if log_prob is None else -log_prob / math.log(2)
