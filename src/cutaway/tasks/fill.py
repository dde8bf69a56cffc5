"""Filling masks. Several are filled jointly: each is predicted with those before it in place."""

import math
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from unicodedata import east_asian_width

import numpy as np

from cutaway.backends.protocol import Floats, Span
from cutaway.checkpoints.tokenizers.tokenizer import check_text
from cutaway.errors import CutawayError, TooLongError, check_count
from cutaway.tasks.generation.sampling import likeliest
from cutaway.tasks.runner import Runner, log_softmax

_SMALLEST_BEAM = 10


@dataclass(frozen=True)
class Fill:
    text: str  # the whole sentence, filled in
    tokens: list[str]  # one for each mask
    probability: float  # of all of them together
    pair: str | None = None


@dataclass(frozen=True)
class Filled:
    fills: list[Fill]  # the best first


@dataclass(frozen=True)
class _Word:
    ids: tuple[int, ...]
    text: str
    attached: bool = False  # it continues the word before it


@dataclass(frozen=True)
class _Beam:
    words: tuple[_Word, ...] = ()
    log_prob: float = 0.0


def fill(
    runner: Runner,
    texts: Sequence[str],
    pairs: Sequence[str | None],
    top_k: int | None,
    candidates: Sequence[str] | None,
) -> list[Filled]:
    runner.require_head("fill masks", "masked")
    if candidates is not None:
        candidates = (
            list(candidates) if isinstance(candidates, Iterable) and not isinstance(candidates, str) else []
        )
        if not candidates or not all(isinstance(word, str) for word in candidates):
            raise CutawayError("candidates must be a list of one or more words.")
    count = top_k if top_k is not None else len(candidates) if candidates else 5
    check_count("top_k", count)
    templates = [_Template(runner, text, pair) for text, pair in zip(texts, pairs, strict=True)]
    return [_search(template, count, candidates) for template in templates]


def _search(template: "_Template", count: int, candidates: Sequence[str] | None) -> Filled:
    beams = [_Beam()]
    for slot in range(len(template.slots)):
        width = max(count, _SMALLEST_BEAM)
        options = (
            _given(template, beams, slot, candidates) if candidates else _likeliest(template, beams, width)
        )
        beams = sorted(options, key=lambda beam: -beam.log_prob)[:width]
    return Filled([template.filled(beam) for beam in beams[:count]])


class _Template:
    """The text around its masks, both as it was typed and as tokens."""

    def __init__(self, runner: Runner, text: str, pair: str | None) -> None:
        self.runner, self.mask_id = runner, runner.mask_id
        mask = runner.tokenizer.decode([self.mask_id])
        for sentence in (text, pair or ""):
            check_text(sentence)
        spellings = re.compile("|".join(map(re.escape, (mask, "[MASK]", "<mask>"))))
        self.parts = [spellings.split(sentence) for sentence in (text, pair) if sentence is not None]
        self.before = [part for parts in self.parts for part in parts[:-1]]
        self.openings = {0, len(self.parts[0]) - 1}  # the first mask of each sentence
        # The space before a mask belongs to the word that fills it.
        masked = ["".join(part.rstrip() + mask for part in parts[:-1]) + parts[-1] for parts in self.parts]
        self.span = runner.span(*masked)  # type: ignore[arg-type]
        self.slots = [index for index, token in enumerate(self.span.ids) if token == self.mask_id]
        if (count := len(self.span.ids)) > (context := runner.architecture.context):
            raise TooLongError(
                f"The input has {count:,} tokens, but {runner.name} holds {context:,}.", "Shorten it."
            )
        if not self.before:
            raise CutawayError(f"The text {text[:40]!r} has no mask. Write {mask} where a word should go.")
        if len(self.slots) != len(self.before):
            raise CutawayError(
                f"The tokenizer finds {len(self.slots)} masks where {len(self.before)} are written as {mask}."
            )

    def asking(self, words: Sequence[_Word], known: Sequence[int] = (), hidden: int = 1) -> Span:
        """With `words` in the first masks, and the next one as some `known` pieces and `hidden` masks."""
        ids, segments = list(self.span.ids), list(self.span.segments or [0] * len(self.span.ids))
        pieces = [*(word.ids for word in words), (*known, *[self.mask_id] * hidden)]
        for slot, replacement in reversed(list(zip(self.slots, pieces, strict=False))):
            ids[slot : slot + 1], segments[slot : slot + 1] = replacement, [segments[slot]] * len(replacement)
        row = self.slots[len(words)] + sum(len(word.ids) - 1 for word in words) + len(known)
        return Span(ids, segments, rows=[row])

    def log_probs(self, spans: Iterable[Span]) -> Iterator[Floats]:
        return (log_softmax(logits[0]) for logits in self.runner.values(spans, "head"))

    def filled(self, beam: _Beam) -> Fill:
        words, sentences = iter(beam.words), []
        for first, *rest in self.parts:
            for word, after in zip(islice(words, len(rest)), rest, strict=True):
                first = first.rstrip() if word.attached else first + " " * _run_together(first, word.text)
                first += word.text + after
            sentences.append(first)
        return Fill(sentences[0], [word.text for word in beam.words], math.exp(beam.log_prob), *sentences[1:])


def _run_together(left: str, right: str) -> bool:
    """Whether two words need a space between them. Chinese and Japanese are written with none."""
    return all(sign.isalnum() and east_asian_width(sign) != "W" for sign in (left[-1:], right[:1]))


def _likeliest(template: _Template, beams: list[_Beam], width: int) -> Iterator[_Beam]:
    runner = template.runner
    banned = [
        token for token in runner.tokenizer.special_ids if token < runner.architecture.vocab
    ] + runner.unused_ids
    for beam, log_probs in zip(
        beams, template.log_probs([template.asking(beam.words) for beam in beams]), strict=True
    ):
        log_probs[banned] = -np.inf
        for token in likeliest(log_probs, min(width, len(log_probs) - len(banned))).tolist():
            piece = runner.tokenizer.piece(token)
            word = _Word((token,), piece.removeprefix(" "), attached=not piece.startswith(" "))
            yield _Beam((*beam.words, word), beam.log_prob + float(log_probs[token]))


def _given(template: _Template, beams: list[_Beam], slot: int, candidates: Sequence[str]) -> Iterator[_Beam]:
    """A word of several pieces gets a mask for each, and they are revealed from left to right."""
    for beam in beams:
        before = template.before[slot] or (beam.words[-1].text if slot not in template.openings else "")
        words = [_candidate(template.runner, text, before) for text in dict.fromkeys(candidates)]
        # Words that are alike so far, and as long, ask the model the same question.
        asked: dict[tuple[tuple[int, ...], int], list[tuple[int, int]]] = {}
        for index, word in enumerate(words):
            for known, token in enumerate(word.ids):
                asked.setdefault((word.ids[:known], len(word.ids) - known), []).append((index, token))
        totals = [beam.log_prob] * len(words)
        spans = (template.asking(beam.words, *question) for question in asked)
        for askers, log_probs in zip(asked.values(), template.log_probs(spans), strict=True):
            for index, token in askers:
                totals[index] += float(log_probs[token])
        yield from (_Beam((*beam.words, word), total) for word, total in zip(words, totals, strict=True))


def _candidate(runner: Runner, text: str, before: str) -> _Word:
    """Spelt as it will be printed: with a space first, or without."""
    spaced = before[-1:].isspace() or _run_together(before, text.strip())
    ids = runner.tokenizer.encode(" " * spaced + text.strip(), special=False).ids
    if not text.strip() or not ids or runner.tokenizer.special_id("unk_token") in ids:
        raise CutawayError(
            f"The vocabulary of {runner.name} cannot spell the candidate {text!r}. Leave it out."
        )
    return _Word(tuple(runner.span(ids).ids), text.strip())
