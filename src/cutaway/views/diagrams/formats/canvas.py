"""A grid of character cells, in which lines that meet become the right box-drawing character."""

import unicodedata
from collections import defaultdict
from functools import cache
from itertools import pairwise
from typing import Literal

from rich.cells import split_graphemes

from cutaway.views.diagrams.geometry import Point, Rect, bearing

Border = Literal["plain", "heavy", "dashed", "round"]

_UP, _DOWN, _LEFT, _RIGHT = (0, -1), (0, 1), (-1, 0), (1, 0)
_SIDES: dict[str, tuple[Point, ...]] = {"UP": (_UP,), "DOWN": (_DOWN,), "LEFT": (_LEFT,), "RIGHT": (_RIGHT,)}
_SIDES |= {"VERTICAL": (_UP, _DOWN), "HORIZONTAL": (_LEFT, _RIGHT)}
_STYLED = {"dashed": str.maketrans("─│", "╌╎"), "round": str.maketrans("┌┐└┘", "╭╮╰╯")}

Arms = frozenset[tuple[Point, bool]]  # each direction in which a line leaves a cell, and whether it is heavy


@cache
def _characters() -> dict[Arms, str]:
    """Maps each combination of lines to its box-drawing character.

    They are read from the Unicode names, such as BOX DRAWINGS UP HEAVY AND DOWN HORIZONTAL LIGHT.
    """
    found = {}
    for character in map(chr, range(0x2500, 0x2580)):
        name = unicodedata.name(character).removeprefix("BOX DRAWINGS ")
        if set(name.split()) <= {*_SIDES, "LIGHT", "HEAVY", "AND"}:
            arms, heavy = set(), False
            for clause in (clause.split() for clause in name.split(" AND ")):
                heavy = "HEAVY" in clause or (heavy and "LIGHT" not in clause)
                arms |= {(side, heavy) for word in clause for side in _SIDES.get(word, ())}
            found[frozenset(arms)] = character
    return found


class Canvas:
    def __init__(self) -> None:
        self._arms: dict[Point, dict[Point, bool]] = defaultdict(dict)
        self._styles: dict[Point, Border] = {}
        self._text: dict[Point, str] = {}

    def line(self, points: list[Point], heavy: bool = False) -> list[Point]:
        """Draws a line through the cells at `points`, and returns every cell that it passes."""
        visited = points[:1]
        for (x, y), end in pairwise(points):
            dx, dy = bearing((x, y), end)
            while (x, y) != end:
                self._arms[x, y][dx, dy] = heavy or self._arms[x, y].get((dx, dy), False)
                x, y = x + dx, y + dy
                self._arms[x, y][-dx, -dy] = heavy or self._arms[x, y].get((-dx, -dy), False)
                visited.append((x, y))
        return visited

    def border(self, rect: Rect, style: Border) -> None:
        left, top, right, bottom = rect.x, rect.y, rect.right - 1, rect.bottom - 1
        ring = [(left, top), (right, top), (right, bottom), (left, bottom), (left, top)]
        self._styles |= dict.fromkeys(self.line(ring, style == "heavy"), style)

    def write(self, x: int, y: int, text: str) -> None:
        last = (x, y)
        for start, end, wide in split_graphemes(text)[0]:
            character = text[start:end]
            if not wide:  # a combining mark shares the previous character's cell
                self._text[last] = self._text.get(last, " ") + character
                continue
            last = (x, y)
            self._text[last] = character
            if wide == 2:
                self._text[x + 1, y] = ""
            x += wide

    def is_blank(self, x: int, y: int) -> bool:
        return (x, y) not in self._text and (x, y) not in self._arms

    def rows(self, width: int, height: int) -> list[str]:
        return ["".join(self._cell((x, y)) for x in range(width)) for y in range(height)]

    def _cell(self, point: Point) -> str:
        if point in self._text:
            return self._text[point]
        if point not in self._arms:
            return " "
        character = _characters()[frozenset(self._arms[point].items())]
        return character.translate(_STYLED.get(self._styles.get(point, "plain"), {}))


def ascii_lines() -> dict[int, str]:
    """Returns a table for str.translate that replaces each box-drawing character with an ASCII one."""
    table = {"╌": ".", "╎": ":", "╭": ".", "╮": ".", "╰": "'", "╯": "'"}
    for arms, character in _characters().items():
        upright = {heavy for side, heavy in arms if side in (_UP, _DOWN)}
        level = {heavy for side, heavy in arms if side in (_LEFT, _RIGHT)}
        if upright and level:
            table[character] = "#" if True in upright else "+"
        else:
            table[character] = ("#" if True in upright else "|") if upright else "=" if True in level else "-"
    return str.maketrans(table)
