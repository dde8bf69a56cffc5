"""Checks the fields of recipes and nodes against their annotations."""

import math
from collections.abc import Collection
from functools import cache
from types import NoneType, UnionType
from typing import Any, ClassVar, Literal, Union, get_args, get_origin, get_type_hints

from cutaway.architecture.node import Node
from cutaway.errors import CutawayError, check_choice, check_count, quoted
from cutaway.io.limits import MAX_CONTEXT, MAX_EXPERTS, MAX_SIZE

# A numeric field must be above zero, unless it has one of these names.
_MAY_BE_ZERO = {
    *("segments", "experts", "lora_rank", "offset", "position_offset", "start", "window_from", "init_std"),
    *("encoder.layers", "latent.rank", "latent.query_rank", "attention.position_scale", "Route.biases"),
    *("routing.shared", "routing.first"),
}
_SHARES = {"dropout", "rate", "fraction"}
_SIGNED = {"Scale.factor", "Shift.amount", "gate.shift"}
# An integer field goes up to MAX_SIZE, unless it is listed here. A window longer than the context is
# harmless, so it has almost no limit.
_LARGEST = {"context": MAX_CONTEXT, "experts": MAX_EXPERTS, "window": 2**63, "max_distance": 2**14}
_LEAST, _MOST = 1e-38, 1e38  # what float32 holds


@cache
def field_types(record: type) -> dict[str, Any]:
    hints = get_type_hints(record)
    return {name: kind for name, kind in hints.items() if get_origin(kind) is not ClassVar}


@cache
def strip_optional(kind: Any) -> tuple[Any, bool]:
    """Returns a type with any `| None` removed, and whether the type was optional."""
    if get_origin(kind) in (UnionType, Union):
        return next(arm for arm in get_args(kind) if arm is not NoneType), True
    return kind, False


def check_fields(record: object, prefix: str = "", skip: Collection[str] = ()) -> None:
    """Checks each field of a dataclass, and converts integers of other types, such as NumPy's, to int."""
    if hasattr(record, "__dataclass_fields__"):
        for name, kind in field_types(type(record)).items():  # type: ignore[arg-type]
            value = getattr(record, name)
            if name not in skip:
                check_field(prefix + name, value, kind)
            if hasattr(value, "__index__") and not isinstance(value, int):
                object.__setattr__(record, name, int(value))


def check_field(label: str, value: Any, kind: Any) -> None:
    kind, optional = strip_optional(kind)
    name = label.rpartition(".")[2]
    if value is None and optional:
        return
    origin = None if isinstance(kind, type) else get_origin(kind)  # most are plain types, and it is slow
    if origin is Literal:
        check_choice(label, value, get_args(kind))
    elif origin is tuple:
        if not isinstance(value, tuple):
            raise CutawayError(f"{label} must be a list, not {quoted(value)}.")
        for item in value:
            check_field(label, item, get_args(kind)[0])
    elif kind is int:
        check_count(label, value, 0 if {name, label} & _MAY_BE_ZERO else 1, _LARGEST.get(name, MAX_SIZE))
    elif kind is float:
        _check_number(label, name, value)
    elif not isinstance(value, kind):
        wanted = {bool: "true or false", str: "text"}.get(kind, f"a {kind.__name__}")
        raise CutawayError(f"{label} must be {wanted}, not {quoted(value)}.")
    elif not issubclass(kind, Node):  # tree_limits.py checks child nodes as it walks the tree
        check_fields(value, f"{label}.")


def _check_number(label: str, name: str, value: object) -> None:
    number = math.nan if isinstance(value, bool) or not isinstance(value, int | float) else value
    if name in _SHARES:
        fits, wanted = 0 <= number <= 1, "a number from 0 to 1"
    elif label in _SIGNED:
        fits, wanted = abs(number) <= _MOST, "a number within the range of float32"
    elif {name, label} & _MAY_BE_ZERO:
        fits, wanted = 0 <= number <= _MOST, "a number of at least 0, within the range of float32"
    else:
        fits, wanted = _LEAST <= number <= _MOST, "a number above 0, within the range of float32"
    if not fits:
        raise CutawayError(f"{label} must be {wanted}, not {quoted(value)}.")
