"""Converts an architecture to and from JSON, to save models that no Hugging Face family can express."""

from dataclasses import is_dataclass
from typing import Any

from cutaway.architecture import containers, leaves
from cutaway.architecture.architecture import Architecture
from cutaway.architecture.containers import Branch, Chain, Sum
from cutaway.architecture.recipe import Recipe
from cutaway.architecture.transformer import build
from cutaway.errors import CutawayError

# Version 2 stores an Attention's stages and a group's role. The constructors still take version 1's fields.
FORMAT_VERSION = 2

_KINDS = {
    name: kind
    for module in (leaves, containers)
    for name, kind in vars(module).items()
    if isinstance(kind, type) and is_dataclass(kind)
}
_VARIADIC = {Chain: "steps", Branch: "arms", Sum: "terms"}


def to_json(architecture: Architecture) -> dict[str, Any]:
    stored: dict[str, Any] = {"format_version": FORMAT_VERSION}
    if architecture.recipe:
        return stored | {"recipe": architecture.recipe.settings()}
    return stored | {
        "context": architecture.context,
        "head": architecture.head,
        "tree": _encode(architecture.root),
    }


def check_version(stored: dict[str, Any], readable: int, name: str) -> None:
    if (version := stored.get("format_version")) not in range(1, readable + 1):
        raise CutawayError(
            f"{name} has format version {version}, but this release reads up to {readable}. Upgrade Cutaway."
        )


def from_json(stored: dict[str, Any], name: str) -> Architecture:
    check_version(stored, FORMAT_VERSION, name)
    try:
        if "recipe" in stored:
            return build(Recipe().changed(stored["recipe"]), name)
        return Architecture(_decode(stored["tree"]), stored["context"], stored["head"], name)
    except (KeyError, TypeError, AttributeError, RecursionError) as error:
        raise CutawayError(f"The stored description of {name} is damaged: {error!r}.") from None


def _encode(value: object) -> object:
    if isinstance(value, tuple):
        return [_encode(item) for item in value]
    if is_dataclass(value):
        if _KINDS.get(kind := type(value).__name__) is not type(value):
            raise CutawayError(f"A saved {kind} could not be loaded. Declare it in architecture/leaves.")
        return {"kind": kind} | {key: _encode(item) for key, item in vars(value).items()}
    return value


def _decode(value: Any) -> Any:
    if isinstance(value, list):
        return [_decode(item) for item in value]
    if not isinstance(value, dict):
        return value
    if (kind := _KINDS.get(value["kind"])) is None:
        raise CutawayError(f"This release has no kind of node {value['kind']!r:.60}. Upgrade Cutaway.")
    fields = {key: _decode(item) for key, item in value.items() if key != "kind"}
    children = fields.pop(_VARIADIC[kind]) if kind in _VARIADIC else ()
    return kind(*children, **fields)
