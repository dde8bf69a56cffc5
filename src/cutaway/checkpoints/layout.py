"""Where each parameter lies among a checkpoint's tensors. Loading and saving both follow it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import accumulate
from types import EllipsisType

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.graph import Box
from cutaway.architecture.leaves import Lookup, Sinusoid, Unembed
from cutaway.checkpoints.families.family import Family, Stored

Index = tuple[int | slice | EllipsisType, ...]
WHOLE: Index = (...,)

_BLOCK = re.compile(r"(?<=\bblocks\.)\d+")


@dataclass(frozen=True)
class Piece:
    """A part of a parameter and where it is stored: parameter[ours] is tensor[theirs], or its transpose."""

    names: tuple[str, ...]  # the tensor's name, then the others that it may go by
    shape: tuple[int, ...]  # the tensor's
    ours: Index = WHOLE
    theirs: Index = WHOLE
    transposed: bool = False
    optional: bool = False  # a file may leave it out, and it is then 0
    saved_as: tuple[str, ...] = ()  # the names to write, if not all of them


def layout(architecture: Architecture, family: Family | None) -> dict[str, list[Piece]]:
    """The pieces of each parameter, by its name. One that the family has no tensor for gets an empty list.

    With no family, as in Cutaway's own format, each parameter is stored whole under its own name.
    """
    if family is None or architecture.recipe is None:
        return {
            name: [Piece((name,), parameter.shape)] for name, parameter in architecture.parameters.items()
        }
    recipe = architecture.recipe
    encoder = recipe.of_encoder() if recipe.encoder.layers else recipe
    pieces = {}
    for box in architecture.graph.boxes.values():
        parameters = box.parameters()
        stored = _stored(architecture, family, box) if parameters else None
        stack = encoder if "encoder" in box.roles else recipe
        joined = [stack.heads * stack.head_size, *[stack.kv_heads * stack.head_size] * 2]
        for name, parameter in parameters.items():
            kind = name.rpartition(".")[2]
            pieces[name] = list(_pieces(stored, kind, parameter.shape, joined)) if stored else []
            if family.shared and isinstance(box.leaf, Lookup) and box.leaf.source == "tokens":
                pieces[name] = [_or_shared(piece, architecture, family, box) for piece in pieces[name]]
    return pieces


def tied_names(architecture: Architecture, family: Family | None) -> dict[str, list[str]]:
    """For each embedding that other boxes share, the names under which some files store copies of it."""
    copies: dict[str, list[str]] = {}
    for box in architecture.graph.boxes.values():
        is_copy = isinstance(box.leaf, Lookup | Unembed) and box.leaf.tied_to
        if family and is_copy and (name := weight_name(architecture, family, box)):
            copies.setdefault(box.weight_name, []).append(name)
    return copies


def sinusoid_names(architecture: Architecture, family: Family | None) -> list[str]:
    """The names under which some files store the tables of sinusoids, which Cutaway computes."""
    boxes = [box for box in architecture.graph.boxes.values() if isinstance(box.leaf, Sinusoid)]
    return [name for box in boxes if family and (name := weight_name(architecture, family, box))]


def weight_name(architecture: Architecture, family: Family, box: Box) -> str | None:
    """The family's name for a box's weight, whether or not the box has one of its own."""
    stored = _stored(architecture, family, box)
    return f"{stored.names[0]}.weight" if stored else None


def _prefix(architecture: Architecture, family: Family) -> str:
    return "" if architecture.head == "none" else family.prefix


def _stored(architecture: Architecture, family: Family, box: Box) -> Stored | None:
    if box.path.startswith("head."):
        head = family.heads.get(architecture.head)
        return head.tensors.get(box.path) if head else None
    stored = family.tensors.get(_BLOCK.sub("{n}", box.path))
    if stored is None:
        return None
    block, prefix = _BLOCK.search(box.path), _prefix(architecture, family)
    has_gate = f"{box.path.rpartition('.')[0]}.gate" in architecture.graph.boxes
    patterns = (stored.gated,) if stored.gated and has_gate else stored.names
    names = (prefix + name.replace("{n}", block[0] if block else "") for name in patterns)
    return Stored(*names, transposed=stored.transposed, half=stored.half)


def _or_shared(piece: Piece, architecture: Architecture, family: Family, box: Box) -> Piece:
    """A stack reads its own table of tokens if the file has one, and else the shared one."""
    own, shared = piece.names[0], f"{_prefix(architecture, family)}{family.shared}.weight"
    if architecture.recipe and architecture.recipe.encoder.tied:
        saved_as: tuple[str, ...] = (shared,)
    else:
        saved_as = (own, shared) if family.always_stores_shared and not box.on_source else (own,)
    return replace(piece, names=(own, shared), saved_as=saved_as)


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
    elif kind == "bias" and stored.fixed_bias:
        yield Piece((stored.fixed_bias,), (1, *shape), theirs=(0,), optional=True)
    elif kind == "bias":
        yield Piece((names[0], *filter(None, [stored.bias_also])), shape)
    else:
        yield Piece((names[0],), shape[::-1] if stored.transposed else shape, transposed=stored.transposed)
