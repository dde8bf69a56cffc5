"""Resolves the paths that users write: patterns such as `blocks.*`, and head indices such as `mix[3]`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.leaves import DeltaRule, Mix
from cutaway.architecture.shapes import Shape, has_heads, spell_shape
from cutaway.errors import CutawayError

Patterns = str | Sequence[str]

_INDEXED = re.compile(r"(?P<path>.*[^.])\[(?P<head>-?\d{1,9})\]")


@dataclass(frozen=True)
class Place:
    """The value at a path, or one head of that value."""

    path: str
    head: int | None = None

    def __str__(self) -> str:
        return self.path if self.head is None else f"{self.path}[{self.head}]"

    def shape(self, architecture: Architecture) -> Shape:
        return architecture.graph.box(self.path).shape[self.head is not None :]


def head_count(shape: Shape) -> int:
    return (shape[0].size or 0) if has_heads(shape) else 0


def head_outputs(architecture: Architecture) -> list[str]:
    """Returns the box that holds the heads' results, for each attention and each linear attention."""
    return [path for path, box in architecture.graph.boxes.items() if isinstance(box.leaf, Mix | DeltaRule)]


def place(architecture: Architecture, key: str) -> Place:
    """Resolves one path, such as "blocks.3" or "blocks.3.attn.weights[5]". Raises if it names nothing."""
    return _checked(architecture, _parsed(key))


def places(architecture: Architecture, patterns: Patterns) -> list[Place]:
    """Resolves each pattern to all the places that match it, in the order of the patterns."""
    listed = [patterns] if isinstance(patterns, str) or not isinstance(patterns, Iterable) else patterns
    return [
        _checked(architecture, Place(path, pattern.head))
        for pattern in map(_parsed, listed)
        for path in architecture.graph.match(pattern.path)
    ]


def _parsed(key: object) -> Place:
    indexed = _INDEXED.fullmatch(str(key))
    return Place(indexed["path"], int(indexed["head"])) if indexed else Place(str(key))


def _checked(architecture: Architecture, found: Place) -> Place:
    shape = architecture.graph.box(found.path).shape
    if found.head is None or 0 <= found.head < head_count(shape):
        return found
    scope = found.path if found.path in architecture.graph.groups else found.path.rpartition(".")[0]
    outputs = [path for path in head_outputs(architecture) if path.startswith(f"{scope}.")]
    hint = "Heads count from 0."
    if not head_count(shape):
        hint = (
            f"A head's own output is {Place(outputs[0], found.head)}." if outputs else "Leave the index out."
        )
    raise CutawayError(f"{found.path} has no head {found.head}: its shape is {spell_shape(shape)}. {hint}")
