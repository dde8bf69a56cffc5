"""A classifier's labels, and which of them each cell of a table means."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from cutaway.errors import CutawayError, listing, warn

MOST_LABELS = 10_000
_FEW = 8
_WHOLE = re.compile(r"([+-]?\d{1,18})([.,]0+)?")


def label_key(label: str) -> str:
    """Without the differences that people and spreadsheets do not mean: case, spacing, and 1.0 for 1."""
    whole = _WHOLE.fullmatch(label := unicodedata.normalize("NFKC", label))
    return str(int(whole[1])) if whole else " ".join(label.casefold().split())


def find_labels(cells: Iterable[str], known: Sequence[str]) -> list[str]:
    """The `known` labels if every cell is one of them, or its number. Otherwise the cells' own, in order."""
    spellings: Counter[str] = Counter()
    for cell in filter(None, cells):
        spellings[cell] += 1
        if len(spellings) > MOST_LABELS:
            break
    if len(spellings) > min(MOST_LABELS, max(_FEW, spellings.total() // 2)):
        raise CutawayError(
            f"The label column has {len(spellings):,} values in {spellings.total():,} rows, such as "
            f"{next(iter(spellings))!r:.40}, so it does not seem to hold classes. Name one that does with "
            "--label-column."
        )
    found: dict[str, str] = {}
    counts: Counter[str] = Counter()
    for cell, count in spellings.most_common():
        found.setdefault(key := label_key(cell), cell)  # its commonest spelling
        counts[key] += count
    # Numbers that may count from 1 would land on the wrong names.
    names = label_numbers(known) if "0" in found else {label_key(label) for label in known}
    if found and all(key in names for key in found):
        return list(known)
    if len(found) < 2:
        raise CutawayError(
            f"A classifier needs at least two labels, but the rows have {listing(found.values()) or 'none'}."
        )
    usual = counts.total() / len(counts)
    if rare := [f"{found[key]!r:.40}" for key, count in counts.items() if count <= 2 and usual >= _FEW]:
        warn(f"Only one or two rows have the label {listing(rare, 8)}. If that is a slip, correct them.")
    numeric = all(map(_WHOLE.fullmatch, found))
    return sorted(found, key=int) if numeric else [found[key] for key in sorted(found)]


def label_numbers(labels: Sequence[str]) -> dict[str, int]:
    """By label_key. A label's number stands for it too, unless the labels are themselves numbers."""
    named = {label_key(label): number for number, label in enumerate(labels)}
    numbered = {str(number): number for number in range(len(labels))}
    return named if any(map(_WHOLE.fullmatch, named)) else named | numbered
