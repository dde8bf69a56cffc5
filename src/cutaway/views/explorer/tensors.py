"""Packs traced values for a page, in float16 and with each number stored only once.

A tensor is tokens × planes × columns, where a plane is a head or a chosen expert. A box that only splits,
joins or masks its input stores nothing, and is read as a view of that input's buffer.
"""

import base64
import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cutaway.architecture import leaves
from cutaway.architecture.architecture import Architecture
from cutaway.architecture.graph import Box
from cutaway.architecture.shapes import has_keys, token_axis, volume
from cutaway.backends.protocol import Floats

BYTES = 2 * 4 / 3  # for each number, in base64

_VIEWS = (leaves.Dropout, leaves.SplitHeads, leaves.MergeHeads, leaves.Mask, leaves.Dispatch)


def stored_numbers(model: Architecture, path: str, tokens: int, source: int) -> int:
    """Counts the numbers that a box adds to a page that already holds the box's input."""
    box = model.graph.boxes[path]
    if _is_view(box):
        return 0
    whole, rows = volume(box.shape, tokens, source=source), source if box.on_source else tokens
    return whole // rows * (rows + 1) // 2 if _is_triangle(model, box) else whole


def _is_view(box: Box) -> bool:
    return isinstance(box.leaf, _VIEWS) and not (isinstance(box.leaf, leaves.Dispatch) and box.leaf.weighted)


def _is_triangle(model: Architecture, box: Box) -> bool:
    """Whether a box holds attention weights in which no query sees a later key."""
    mask = isinstance(box.leaf, leaves.Softmax) and model.graph.box(box.inputs[0]).leaf
    return isinstance(mask, leaves.Mask) and mask.span != "two-sided"


def mask_rule(box: Box) -> dict[str, Any]:
    """Returns what `sees` in tensor.js needs to know of a mask."""
    assert isinstance(box.leaf, leaves.Mask)
    return {"span": box.leaf.span, "window": box.leaf.window}


def _seen(mask: leaves.Mask, tokens: int) -> NDArray[np.bool_]:
    """Returns which keys each query sees, as queries × keys."""
    query, key = np.indices((tokens, tokens))
    window = mask.window or tokens
    near = query // window == key // window if mask.span == "chunks" else abs(query - key) < window
    seen: NDArray[np.bool_] = near if mask.span == "two-sided" else near & (key <= query)
    return seen


def packed(model: Architecture, values: Mapping[str, Floats], paths: Iterable[str]) -> dict[str, Any]:
    """Returns the buffers, and how to read each box's tensor from them. `paths` are in running order."""
    buffers: list[dict[str, Any]] = []
    tensors: dict[str, dict[str, Any]] = {}
    cut: set[str] = set()
    for path in paths:
        box = model.graph.boxes[path]
        array = _by_token(box, values[path])
        source = box.inputs[0] if _is_view(box) else ""
        # A view's offsets refer to the columns of the underlying buffer. So only a box that changes nothing
        # (a dropout) can be a view of another view.
        whole = source in tensors and (isinstance(box.leaf, leaves.Dropout) or source not in cut)
        view = _view(box, array, _by_token(model.graph.boxes[source], values[source])) if whole else None
        if view is not None:
            tensors[path] = tensors[source] | view
            if view or source in cut:
                cut.add(path)
        else:
            tensors[path] = {"buffer": len(buffers), "rowStride": array[0].size}
            numbers = array
            if _is_triangle(model, box):
                seen = np.broadcast_to(np.tri(len(array), dtype=bool)[:, None], array.shape)
                if not array[~seen].any():  # an edit may have put weight on later keys
                    numbers, tensors[path]["triangle"] = array[seen], True
            buffers.append(_buffer(numbers))
        tensors[path] |= dict(zip(("rows", "planes", "columns"), array.shape, strict=True))
    return {"buffers": buffers, "tensors": tensors}


def _by_token(box: Box, array: Floats) -> Floats:
    if (axis := token_axis(box.shape)) is None:
        return array.reshape(1, 1, -1)
    rows = np.moveaxis(array, axis, 0)
    return rows.reshape(len(rows), -1, rows.shape[-1])


def _view(box: Box, array: Floats, source: Floats) -> dict[str, Any] | None:
    """Returns how to read a box's value from its input's, or None if an edit has made the two differ."""
    view: dict[str, Any] = {}
    match leaf := box.leaf:
        case leaves.SplitHeads():
            view["offset"] = leaf.start
            source = source[..., leaf.start : leaf.start + leaf.heads * leaf.size]
        case leaves.Dispatch():
            view["shared"] = True
            source = np.broadcast_to(source, array.shape)
        case leaves.Mask() if has_keys(box.shape):
            view["mask"] = mask_rule(box)
            source = np.where(_seen(leaf, len(array))[:, None], source, -np.inf)
    return view if np.array_equal(array, source.reshape(array.shape), equal_nan=True) else None


def _buffer(numbers: Floats) -> dict[str, Any]:
    """Encodes numbers as float16, after scaling them so that the largest is within its range.

    The scale is a power of two, so scaling adds no rounding error.
    """
    largest = float(np.abs(numbers).max(initial=0, where=np.isfinite(numbers)))
    exponent = max(math.frexp(largest)[1] - 15, -100)
    halves = (numbers * np.float32(2.0**-exponent)).astype("<f2")
    return {"exponent": exponent, "halves": base64.b64encode(halves.tobytes()).decode()}
