"""Where each parameter lies among a checkpoint's tensors. Loading and saving both follow it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import accumulate
from types import EllipsisType

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.graph import Box
from cutaway.architecture.leaves import Unembed
from cutaway.checkpoints.families.family import Family, Stored

Index = tuple[int | slice | EllipsisType, ...]
WHOLE: Index = (...,)

_BLOCK = re.compile(r"(?<=^blocks\.)\d+")


@dataclass(frozen=True)
class Piece:
    """A part of a parameter and where it is stored: parameter[ours] is tensor[theirs], or its transpose."""

    names: tuple[str, ...]  # the tensor's name, then the others that it may go by
    shape: tuple[int, ...]  # the tensor's
    ours: Index = WHOLE
    theirs: Index = WHOLE
    transposed: bool = False


def layout(architecture: Architecture, family: Family | None) -> dict[str, list[Piece]]:
    """The pieces of each parameter, by its name. One that the family has no tensor for gets an empty list.

    With no family, as in Cutaway's own format, each parameter is stored whole under its own name.
    """
    if family is None or architecture.recipe is None:
        return {
            name: [Piece((name,), parameter.shape)] for name, parameter in architecture.parameters.items()
        }
    recipe = architecture.recipe
    joined = [recipe.heads * recipe.head_size, *[recipe.kv_heads * recipe.head_size] * 2]
    pieces = {}
    for box in architecture.graph.boxes.values():
        parameters = box.parameters()
        stored = _stored(architecture, family, box) if parameters else None
        for name, parameter in parameters.items():
            kind = name.rpartition(".")[2]
            pieces[name] = list(_pieces(stored, kind, parameter.shape, joined)) if stored else []
    return pieces


def tied_names(architecture: Architecture, family: Family | None) -> dict[str, str]:
    """For each embedding that is tied to the head, the name under which some files store a copy of it."""
    return {
        f"{box.leaf.table}.weight": f"{stored.names[0]}.weight"
        for box in architecture.graph.boxes.values()
        if family and isinstance(box.leaf, Unembed) and (stored := _stored(architecture, family, box))
    }


def _stored(architecture: Architecture, family: Family, box: Box) -> Stored | None:
    if box.path.startswith("head."):
        head = family.heads.get(architecture.head)
        return head.tensors.get(box.path) if head else None
    stored = family.tensors.get(_BLOCK.sub("{n}", box.path))
    if stored is None:
        return None
    block = _BLOCK.search(box.path)
    prefix = "" if architecture.head == "none" else family.prefix
    names = (prefix + name.replace("{n}", block[0] if block else "") for name in stored.names)
    return Stored(*names, transposed=stored.transposed, half=stored.half)


def _pieces(stored: Stored, kind: str, shape: tuple[int, ...], joined: list[int]) -> Iterator[Piece]:
    names = [f"{name}.{kind}" for name in stored.names]
    if len(names) > 1:
        for name, rows, end in zip(names, joined, accumulate(joined), strict=True):
            yield Piece((name,), (rows, *shape[1:]), ours=(slice(end - rows, end),))
    elif "{e}" in names[0]:
        for expert in range(shape[0]):
            yield Piece((names[0].replace("{e}", str(expert)),), shape[1:], ours=(expert,))
    elif stored.half is not None:
        experts, rows, *rest = shape
        half = slice(stored.half * rows, (stored.half + 1) * rows)
        yield Piece((names[0],), (experts, 2 * rows, *rest), theirs=(slice(None), half))
    elif kind == "bias":
        yield Piece((names[0], *filter(None, [stored.bias_also])), shape)
    else:
        yield Piece((names[0],), shape[::-1] if stored.transposed else shape, transposed=stored.transposed)
