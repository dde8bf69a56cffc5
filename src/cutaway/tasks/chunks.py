"""Fitting texts into a model's length limit. Nothing is ever cut without a flag."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, get_args

from tokenizers import Encoding

from cutaway.backends.protocol import Floats, Span
from cutaway.errors import CutawayError, TooLongError, TruncationWarning, check_choice, warn
from cutaway.tasks.runner import Runner

TooLong = Literal["truncate", "chunk", "error"]


@dataclass(frozen=True)
class Fitted:
    """A text as one or more chunks, each a list of places in its encoding, special tokens included."""

    encoding: Encoding
    chunks: list[list[int]]
    truncated: bool

    @property
    def weights(self) -> list[int]:
        return [len(chunk) or 1 for chunk in self.chunks]


def fit(
    runner: Runner, texts: Sequence[str], pairs: Sequence[str | None], limit: int, too_long: TooLong
) -> list[Fitted]:
    check_choice("too_long", too_long, get_args(TooLong))
    fitted = []
    for text, pair in zip(texts, pairs, strict=True):
        encoding = runner.tokenizer.encode(text, pair)
        if len(encoding) <= limit:
            fitted.append(Fitted(encoding, [list(range(len(encoding)))], truncated=False))
        elif too_long == "error":
            raise TooLongError(
                f"The text has {len(encoding):,} tokens, but {runner.name} takes {limit:,}.",
                "Shorten it, or set --too-long to truncate or chunk.",
            )
        else:
            fitted.append(_cut(encoding, limit, too_long == "chunk"))
    if count := sum(one.truncated for one in fitted):
        warn(
            f"{count:,} of {len(fitted):,} texts were cut to the {limit:,} tokens that {runner.name} takes. "
            'They are flagged as truncated; too_long="chunk" reads all of each.',
            TruncationWarning,
        )
    return fitted


def _cut(encoding: Encoding, limit: int, chunked: bool) -> Fitted:
    """Of a pair, the longer text gives way first, and is the one that is chunked."""
    owners = encoding.sequence_ids
    special, first, second = (
        [place for place, own in enumerate(owners) if own == owner] for owner in (None, 0, 1)
    )
    short, long = (second, first) if len(first) > len(second) else (first, second)
    room = limit - len(special)
    if room < 2:
        raise CutawayError(f"A limit of {limit} tokens leaves no room for text beside the special tokens.")
    kept = short[: room // 2]
    room -= len(kept)
    runs = list(_runs(long, encoding.word_ids, room)) if chunked else [long[:room]]
    return Fitted(encoding, [sorted(special + kept + run) for run in runs], not chunked or kept != short)


def _runs(places: list[int], words: list[int | None], room: int) -> Iterator[list[int]]:
    """Runs of nearly equal length, which end between words where they can."""
    start = 0
    while (left := len(places) - start) > room:
        even = start + -(-left // -(-left // room))
        ends = (*range(even, start + room + 1), *range(even - 1, start, -1))
        end = next((end for end in ends if words[places[end]] != words[places[end - 1]]), even)
        yield places[start:end]
        start = end
    yield places[start:]


def run_chunks(
    runner: Runner, fitted: list[Fitted], path: str, row: int | None = None
) -> Iterator[list[Floats]]:
    """For each text, the value at `path` for each of its chunks: on every token, or on that `row` alone."""

    def spans() -> Iterator[Span]:
        for one in fitted:
            ids, types = one.encoding.ids, one.encoding.type_ids
            for chunk in one.chunks:
                tokens = [ids[place] for place in chunk] or [runner.start_token()]
                rows = None if row is None else [row % len(tokens)]
                yield Span(tokens, runner.segments([types[place] for place in chunk] or [0]), rows=rows)

    values = runner.values(spans(), path)
    for one in fitted:
        yield [next(values) for _ in one.chunks]
