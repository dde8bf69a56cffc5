"""Cutaway's own format for a description: a Recipe's settings, or a tree of nodes, as JSON."""

from dataclasses import is_dataclass
from typing import Any

from cutaway.architecture import containers, leaves
from cutaway.architecture.containers import Branch, Chain, Cycle, Sum
from cutaway.architecture.node import Node
from cutaway.architecture.recipe import Recipe
from cutaway.errors import CutawayError

OWN_TYPE = "cutaway"  # the model_type of a config.json that is in this format
# Version 2 stores an Attention's stages and a group's role. The constructors still take version 1's fields.
FORMAT_VERSION = 2

_KINDS = {
    name: kind
    for module in (leaves, containers)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and is_dataclass(kind)
}
_VARIADIC = {Chain: "steps", Branch: "arms", Sum: "terms", Cycle: "runs"}


def encode(root: Node, context: int, head: str, recipe: Recipe | None) -> dict[str, Any]:
    """The Recipe if there is one, since it is far shorter, and otherwise the tree."""
    body = (
        {"recipe": recipe.settings()} if recipe else {"context": context, "head": head, "tree": _encode(root)}
    )
    return {"format_version": FORMAT_VERSION, **body}


def _encode(value: object) -> object:
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if is_dataclass(value):
        if _KINDS.get(kind := type(value).__name__) is not type(value):
            raise CutawayError(f"A saved {kind} could not be loaded. Declare it in architecture/leaves.")
        return {"kind": kind} | {key: _encode(item) for key, item in vars(value).items()}
    return value


def decode_tree(value: Any) -> Any:
    if isinstance(value, list):
        return tuple(decode_tree(item) for item in value)
    if not isinstance(value, dict):
        return value
    if (kind := _KINDS.get(value["kind"])) is None:
        raise CutawayError(f"This release has no kind of node {value['kind']!r:.60}. Upgrade Cutaway.")
    fields = {key: decode_tree(item) for key, item in value.items() if key != "kind"}
    children = fields.pop(_VARIADIC[kind]) if kind in _VARIADIC else ()
    return kind(*children, **fields)
