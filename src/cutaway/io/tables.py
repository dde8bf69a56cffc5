"""CSV and TSV. The separator and the header row are found together, by looking for the wanted column."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain, islice, repeat
from typing import Literal

from cutaway.errors import CutawayError, listing, suggest
from cutaway.io.decoding import TextFile
from cutaway.io.limits import MAX_COLUMNS, MAX_LINE
from cutaway.io.row import FENCE, Row, places_of

_SEPARATORS = ",\t;|"
_NO_SEPARATOR = "\0"  # for a table of one column; no text holds it
_HEAD = 50  # rows that are searched for the header
_DECLARATION = re.compile(r'"?sep=(.)"?\s*', re.IGNORECASE)  # Excel's first line
_TOTAL = re.compile(r"(grand |sub)?totals?:?|sum:?", re.IGNORECASE)

Record = tuple[int, list[str]]  # a line number and its cells


@dataclass(frozen=True)
class _Layout:
    separator: str
    names: list[str]
    header_line: int  # 0 if there is no header
    quoted: bool = True
    odd_line: int = 0  # with no header, a first row that looks like one


def table_rows(file: TextFile, columns: list[str | None], tabs: bool) -> Iterator[Row]:
    """`columns` names the text's column, or None for a usual one, and then perhaps the pair's."""
    csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))
    if not file.first_line():
        return
    layout = _find_layout(file, columns[0], "\t" if tabs else ",")
    if len(layout.names) > MAX_COLUMNS:
        raise CutawayError(f"{file.name} has over {MAX_COLUMNS:,} columns. Remove those that are not needed.")
    places = [_place(file, layout, column) for column in columns]
    layout, widths = _checked(file, layout, places, tabs or layout.separator == "\t")
    usual = max([len(layout.names), *widths], key=widths.__getitem__)
    chosen = tuple(layout.names[place] for place in places)
    gap = wrapped = 0  # rows of empty cells since the last row, and line ends inside cells so far
    for line, cells in _body(file, layout, places):
        if not cells:
            gap += 1
            continue
        text, *pair = (cells[place].strip() for place in places)
        named = list(zip(layout.names, chain(cells, repeat("")), strict=False))
        doubt = "the look of a header" if line == layout.odd_line else _doubt(cells, len(layout.names), usual)
        yield Row(text, pair[0] if pair else None, line, named, doubt, line - wrapped, gap, columns=chosen)
        gap, wrapped = 0, wrapped + "".join(cells).count("\n")


def _checked(file: TextFile, layout: _Layout, places: list[int], tabs: bool) -> tuple[_Layout, Counter[int]]:
    """Reads it all, so that a fault is found before any work is done, and counts the rows of each width."""

    def widths(trial: _Layout) -> Counter[int]:
        return Counter(len(cells) for _, cells in _body(file, trial, places) if cells)

    if not tabs:
        return layout, widths(layout)
    # Most programs write TSV with no quoting at all, so a quote in one may be just a character.
    bare = replace(layout, quoted=False)
    try:
        quoted = widths(layout)
    except CutawayError:
        return bare, widths(bare)
    with suppress(CutawayError):
        lines = widths(bare)
        if len(layout.names) > 1 and set(lines) == {len(layout.names)} and lines.total() > quoted.total():
            return bare, lines  # each line is a whole row, though stray quotes could join some
    return layout, quoted


def _doubt(cells: list[str], named: int, usual: int) -> str | None:
    if len(cells) < named or len(cells) > max(named, usual):
        return f"{'fewer' if len(cells) < named else 'more'} cells than the header"
    return "the look of a total" if len(cells) > 1 and _TOTAL.fullmatch(cells[0].strip()) else None


def _records(file: TextFile, separator: str, quoted: bool = True, strict: bool = False) -> Iterator[Record]:
    """The rows that are not empty. A `strict` reading also gives a row of empty cells, as no cells."""
    quoting: Literal[0, 3] = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    line, length = 1, 0  # where the row that is being read begins, and its characters so far

    def lines() -> Iterator[str]:
        nonlocal length
        for text in file.lines():
            if (length := length + len(text)) > MAX_LINE:
                raise csv.Error(f"the row is over {MAX_LINE:,} characters long")
            # Spaces at the end of a line would otherwise be an error after a closing quote.
            yield re.sub(r'(?<=") +$', "", text)

    reader = csv.reader(lines(), delimiter=separator, quoting=quoting, skipinitialspace=True, strict=strict)
    try:
        for cells in reader:
            whole = separator.join(cells)
            aside = FENCE.fullmatch(whole) or (line == 1 and _DECLARATION.fullmatch(whole))
            if "".join(cells).strip() and not aside:
                yield line, cells
            elif strict and (len(cells) > 1 or separator == _NO_SEPARATOR) and not aside:
                yield line, []
            line, length = reader.line_num + 1, 0
    except csv.Error as error:
        raise CutawayError(
            f"{file.name}, line {line:,}: a quote is not closed where it should be ({error}). "
            'Inside a quoted cell, write " twice.'
        ) from None


def _find_layout(file: TextFile, column: str | None, usual: str) -> _Layout:
    declared = _DECLARATION.fullmatch(next(file.lines()))
    separators = declared[1] if declared else usual + _SEPARATORS.replace(usual, "")
    heads = {separator: _head(file, separator) for separator in separators}
    found = [
        _Layout(separator, _names(cells), line)
        for separator, head in heads.items()
        for index, (line, cells) in enumerate(head)
        if places_of(column, _names(cells)) and _may_be_header(head, index, column)
    ]
    if found:
        return _likeliest(found, heads)
    separator = max(heads, key=lambda separator: _agreement(heads[separator]))
    line, cells = max(heads[separator], key=lambda record: len(record[1]), default=(0, []))
    if column and column.isdecimal():
        width = _usual_width(heads[separator])
        names, head = [str(number + 1) for number in range(width)], heads[separator]
        odd = head[0][0] if head and _heads_numbers(head) else 0
        return _Layout(separator if width > 1 else _NO_SEPARATOR, names, 0, odd_line=odd)
    names = _names(cells)
    fault = (
        f"has no column {column!r}.{suggest(column, names)}"
        if column
        else "has no column that is clearly the text."
    )
    raise CutawayError(
        f"{file.name} {fault} Line {line} has: {listing((f'{name!r:.40}' for name in names), 12)}. "
        "Pass --column with a name, or with a number from 1 if the file has no header."
    )


def _head(file: TextFile, separator: str) -> list[Record]:
    """The first rows: fewer if they are very long, and cut off where they are too wide to be a header."""
    head, length = [], 0
    for line, cells in islice(_records(file, separator, quoted=separator != "\t"), _HEAD):
        head.append((line, cells[: MAX_COLUMNS + 1]))
        if (length := length + sum(map(len, cells))) > MAX_LINE:
            break
    return head


def _names(cells: list[str]) -> list[str]:
    return [cell.strip().strip('"').strip() for cell in cells]


def _may_be_header(head: list[Record], index: int, column: str | None) -> bool:
    """Whether a row that holds the column's name could be more than data that happens to."""
    line, cells = head[index]
    if column and column.isdecimal():  # only where the headers count from 0, as a data frame's do
        names = [name for name in _names(cells) if name]
        return index == 0 and names == [str(number) for number in range(len(names))]
    if column or index == 0:
        return True
    # What is above a header is narrower than it. One row may be as wide, if an empty row sets it apart
    # or if this row has words above a column of numbers.
    apart = line > head[index - 1][0] + 1 + "".join(head[index - 1][1]).count("\n")
    as_wide = sum(_filled(row) >= _filled(cells) for _, row in head[:index])
    return as_wide <= (apart or _heads_numbers(head[index:]))


def _heads_numbers(rows: list[Record]) -> bool:
    """Whether the first row has words above a column of numbers."""
    return any(
        below and top.strip() and not _is_number(top) and all(map(_is_number, below))
        for top, *below in zip(*(cells for _, cells in rows), strict=False)
    )


def _is_number(cell: str) -> bool:
    return re.sub(r"[\s.,+-]", "", cell).isdecimal()


def _filled(cells: list[str]) -> int:
    return sum(map(bool, _names(cells)))


def _usual_width(head: list[Record]) -> int:
    widths = [len(cells) for _, cells in head]
    return max(sorted(set(widths)), key=widths.count, default=1)


def _agreement(head: list[Record]) -> int:
    """How many rows this separator cuts into the same number of cells, if that is more than one."""
    width = _usual_width(head)
    return sum(len(cells) == width for _, cells in head) if width > 1 else 0


def _likeliest(found: list[_Layout], heads: dict[str, list[Record]]) -> _Layout:
    """The first row that names the column, unless it is a lone title above a wider header."""
    first = min(found, key=lambda layout: (layout.header_line, -len(layout.names)))
    if _filled(first.names) > 1:
        return first
    for layout in found:
        below = [record for record in heads[layout.separator] if record[0] > layout.header_line]
        if _filled(layout.names) > 1 and below and all(len(cells) == len(layout.names) for _, cells in below):
            return layout
    return first if len(first.names) > 1 else replace(first, separator=_NO_SEPARATOR)


def _place(file: TextFile, layout: _Layout, column: str | None) -> int:
    names = layout.names
    places = places_of(column, names)
    where = f"{file.name}, line {layout.header_line or 1}"
    if not places:
        raise CutawayError(
            f"{where}: there is no column {column!r}, only {listing(names, 12)}."
            f"{suggest(column or '', names)}"
        )
    if len(places) > 1:
        raise CutawayError(
            f"{where}: {len(places)} columns are called {names[places[0]]!r}. Rename all but one."
        )
    return places[0]


def _body(file: TextFile, layout: _Layout, places: list[int]) -> Iterator[Record]:
    width = len(layout.names)
    for line, cells in _records(file, layout.separator, layout.quoted, strict=True):
        # A header comes again where exports were joined.
        if line <= layout.header_line or (layout.header_line and width > 1 and _names(cells) == layout.names):
            continue
        if cells and ("".join(cells[width:]).strip() or len(cells) <= max(places)):
            advice = (
                "Put quotes around a text that holds the separator."
                if len(cells) > width
                else "Complete or remove it."
            )
            raise CutawayError(
                f"{file.name}, line {line:,}: the row has {len(cells)} cells where {width} are expected. "
                + advice
            )
        yield line, cells
