"""Which columns of the files a run reads, and a refusal to leave out others unless the user chose to."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from itertools import pairwise
from pathlib import Path
from typing import Any

from cutaway.errors import CutawayError
from cutaway.io.reader import read_rows
from cutaway.io.row import folded, quoted_names
from cutaway.training.data.conversations import conversations, is_empty
from cutaway.training.data.tables import is_table, label_place, resembles_table
from cutaway.training.settings import UNITS, Objective, Reading

_ID_NAME = re.compile(r"|#|id|ids|idx|index|uu?id|guid|key|no\.?|nr\.?|row|unnamed: \d+")
_ID_SUFFIX = re.compile(r"(?i:[ _.-](id|uuid))$|[a-z](Id|ID)$")
_SAMPLE = 1000  # values of a column that are looked at to tell what kind it is


@dataclass(frozen=True)
class Columns:
    """The names of the columns, or JSON keys, by their use. Each use may have several, as files differ."""

    text: tuple[str, ...] = ()
    pair: tuple[str, ...] = ()
    label: tuple[str, ...] = ()
    conversation: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()

    def __or__(self, other: "Columns") -> "Columns":
        both = (getattr(self, one.name) + getattr(other, one.name) for one in fields(self))
        return Columns(*(tuple(dict.fromkeys(names)) for names in both))

    def __str__(self) -> str:
        uses = {"text": self.text, "second text": self.pair, "label": self.label}
        read = [f"{use} from {quoted_names(names)}" for use, names in uses.items() if names]
        read += [f"conversation from {quoted_names(self.conversation)}"] if self.conversation else []
        return "; ".join(read + ([f"not read: {quoted_names(self.unread)}"] if self.unread else []))


@dataclass
class _Unread:
    """The first values of each column that is not read, leaving out empty ones."""

    values: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))

    def add(self, cells: Iterable[tuple[str, Any]]) -> None:
        for name, value in cells:
            if not is_empty(value) and len(self.values[name]) < _SAMPLE:
                self.values[name].append(str(value)[:100])


def choose_columns(paths: Sequence[Path], objective: Objective, reading: Reading, told: bool) -> Columns:
    """Unless the user `told` us the objective or the column, a table that has more to say is refused."""
    found = Columns()
    for path in paths:
        is_plain_text = UNITS[objective] == "tokens" and not is_table(path, reading)
        if is_plain_text and not told and resembles_table(path, reading):
            raise CutawayError(
                f"{path} looks like a table or JSON, but would be trained on as plain text. Name its text "
                "with `column`, give it the extension .csv, .tsv or .jsonl, or pass "
                f'`objective="{objective}"` to go ahead.'
            )
        read, unread = Columns(), _Unread()
        for own, cells in _rows(path, objective, reading):
            read = read if own == read else read | own
            unread.add(cells)
        # Once the label is named, a column of numbers or dates cannot be what the user meant.
        doubtful = [
            name
            for name, values in unread.values.items()
            if not _is_id(name, values) and not (reading["label_column"] and not _has_words(values))
        ]
        if doubtful and not told:
            raise _refusal(path, objective, read, doubtful)
        found |= read | Columns(unread=tuple(unread.values))
    return found


def _rows(
    path: Path, objective: Objective, reading: Reading
) -> Iterator[tuple[Columns, list[tuple[str, Any]]]]:
    """For each row, the columns that are read, and the other cells."""
    if objective == "chat":
        for one in conversations(path, reading):
            yield Columns(conversation=tuple(one.read_keys)), one.other_cells
    elif objective == "classify" or is_table(path, reading):
        label: tuple[str, ...] = ()
        for row in read_rows(
            path, reading["column"], reading["pair_column"], reading["encoding"], table=True
        ):
            if objective == "classify" and not label:
                label = (row.cells[label_place(path, row, reading["label_column"])][0],)
            names = row.columns or ("text",)  # a JSON string alone on its line has no key
            others = [cell for cell in row.cells if cell[0] not in names + label]
            yield Columns(names[:1], names[1:], label), others
            if not others:  # every row has the same columns
                return


def _is_id(name: str, values: list[str]) -> bool:
    """A name such as intent_id may belong to a label, which is told apart by repeating its values."""
    mostly_distinct = len(set(values)) > len(values) / 2
    numbers = [int(value) for value in values if value.strip().isdecimal()]
    counts_up = len(numbers) == len(values) > 10 and all(new == old + 1 for old, new in pairwise(numbers))
    if folded(name) in ("id", "idx", "index") or counts_up:
        return True
    return mostly_distinct and bool(_ID_NAME.fullmatch(folded(name)) or _ID_SUFFIX.search(name))


def _has_words(values: list[str]) -> bool:
    """Whether there is any letter, other than the T and Z of a timestamp."""
    return any(re.search(r"[^\W\d_TZ]", value) for value in values)


def _refusal(path: Path, objective: Objective, read: Columns, unread: list[str]) -> CutawayError:
    other = unread[0] if len(unread) == 1 else "NAME"
    if objective == "chat":
        choices = 'Pass `objective="chat"` to go ahead, or `column` to train on one column as plain text.'
    elif objective == "classify":
        pair = "" if read.pair else f'`pair_column="{other}"` to classify pairs of texts, or '
        choices = (
            f'Pass {pair}`objective="classify"` to go ahead without {"it" if len(unread) == 1 else "them"}.'
        )
    else:
        choices = (
            f'Pass `label_column="{other}"` to train a classifier, or `objective="{objective}"` to train a '
            f"language model on {quoted_names(read.text)} alone."
        )
    return CutawayError(
        f"In {path}, training would ignore {quoted_names(unread)} and read only this: {read}. {choices}"
    )
