"""Checks the `edits` that a user passes, and turns them into the functions that a backend calls."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.shapes import TOKENS, Shape, has_keys, sizes, token_axis
from cutaway.backends.protocol import Edit, Floats, Ids
from cutaway.errors import CutawayError
from cutaway.tasks.paths import Place, places

# Maps a path or pattern to its edit. An edit is a function of the value (and of its tokens' positions, if the
# function takes them), a number to fill the value with, or an array that replaces the value for the prompt's
# tokens.
Edits = Mapping[str, Callable[..., ArrayLike] | ArrayLike]


def prepare(
    architecture: Architecture, edits: Edits | None, tokens: int, sliding: bool = False, source: int = 0
) -> dict[str, Edit]:
    """Returns one function for each edited box, by the box's path.

    `tokens` is the length of the prompt. `sliding` says that generation may drop the prompt's first tokens to
    stay within the context, which would leave an array edit at the wrong positions. `source` is the length of
    an encoder-decoder's source.
    """
    if edits is None:
        return {}
    if not isinstance(edits, Mapping):
        raise CutawayError(
            f'edits must be a dict such as {{"blocks.0.ffn": lambda x: x * 0}}, not {type(edits).__name__}.'
        )
    by_box: dict[str, list[tuple[Place, Edit]]] = defaultdict(list)
    for pattern, given in edits.items():
        # A group and its last box name the same value. A pattern that matches both must edit it only once.
        found = {architecture.graph.box(one.path).path: one for one in places(architecture, str(pattern))}
        for path, one in found.items():
            edit = (
                _function(one, given)
                if callable(given)
                else _constant(one, given, one.shape(architecture), tokens, sliding, source)
            )
            by_box[path].append((one, edit))
    return {path: partial(_in_turn, own) for path, own in by_box.items()}


def _in_turn(edits: list[tuple[Place, Edit]], value: Floats, positions: Ids) -> Floats:
    # The backend's buffer is never lent to a user's function, which may keep it or change it.
    value = value.copy()
    for where, edit in edits:
        part = value if where.head is None else value[where.head]
        edited = _numbers(where, edit(part.copy(), positions.copy()), "returned")
        _check_shape(where, edited, part.shape, "returned")
        if np.isnan(edited).any() and not np.isnan(part).any():
            hint = " Masked scores are −∞, and −∞ × 0 is NaN." if np.isinf(part).any() else ""
            raise CutawayError(f"The edit of {where} gave NaN, which would spread to every later box.{hint}")
        part[...] = edited
    return value


def _function(where: Place, function: Callable[..., Any]) -> Edit:
    try:
        signature = inspect.signature(function)
    except (TypeError, ValueError):  # some built-in functions have none
        return lambda value, positions: function(value)

    def takes(*arguments: None, **named: None) -> bool:
        try:
            signature.bind(*arguments, **named)
        except TypeError:
            return False
        return True

    if "positions" in signature.parameters and takes(None, positions=None):
        return lambda value, positions: function(value, positions=positions)
    if takes(None):
        return lambda value, positions: function(value)
    if takes(None, None):
        return function
    raise CutawayError(f"The edit of {where} takes {signature}. It must take (value) or (value, positions).")


def _constant(where: Place, given: object, shape: Shape, tokens: int, sliding: bool, source: int) -> Edit:
    array = _numbers(where, given, "is")
    if array.ndim == 0:
        return lambda value, positions: np.full_like(value, array)
    _check_shape(where, array, sizes(shape, tokens, source=source), "is an array of")
    if TOKENS not in shape:  # it is computed once, and whole
        return lambda value, positions: array
    if sliding:
        raise CutawayError(
            f"The edit of {where} is an array for the prompt's tokens, but truncate moves them to other "
            "positions. Leave truncate out, or edit with a function."
        )

    def overwrite(value: Floats, positions: Ids) -> Floats:
        own = positions[positions < tokens]
        rows = array.take(own, token_axis(shape))
        if has_keys(shape):
            rows = rows[..., : value.shape[-1]]
        value[tuple(map(slice, rows.shape))] = rows
        return value

    return overwrite


def _numbers(where: Place, given: Any, verb: str) -> Floats:
    if given is None:
        raise CutawayError(
            f"The edit of {where} {verb} None. An edit is a number, an array, or a function that returns "
            "the new value, even if it changed the old one in place."
        )
    try:
        array = np.asarray(given.detach().float().cpu() if hasattr(given, "detach") else given)
    except ValueError:  # ragged lists
        array = np.array(None)
    if array.dtype.kind not in "fiub":
        raise CutawayError(
            f"The edit of {where} {verb} {given!r:.40}, which is not an array of real numbers."
        )
    return array.astype(np.float32)


def _check_shape(where: Place, array: Floats, wanted: tuple[int, ...], verb: str) -> None:
    if array.shape != wanted:
        raise CutawayError(
            f"The edit of {where} {verb} shape {array.shape}, but the value there has shape {wanted}. "
            "Give one of that shape."
        )
