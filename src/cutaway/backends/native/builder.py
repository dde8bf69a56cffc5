"""Collects the ops of one program, and knows which buffer holds each box's value."""

from collections.abc import Callable, Hashable, Mapping

from cutaway.architecture.graph import Box, Graph
from cutaway.architecture.shapes import has_keys, token_axis, volume
from cutaway.backends.native import _core
from cutaway.backends.native.cache_layout import CacheLayout
from cutaway.backends.native.ops import Buffer, Op, Rows, View
from cutaway.backends.native.packing import Packing
from cutaway.backends.protocol import Floats, Ids
from cutaway.backends.step import Step
from cutaway.checkpoints.tensors import Array


class Builder:
    def __init__(
        self,
        graph: Graph,
        packing: Packing,
        arrays: Mapping[str, Array],
        tables: Mapping[str, Callable[[Ids], Array]],
        layout: CacheLayout,
    ) -> None:
        """`arrays` holds the packed parameters by name. `tables` reads rows of each table, by its name."""
        self.graph, self.packing, self.arrays, self.tables = graph, packing, arrays, tables
        self.layout = layout
        self.ops: list[Op] = []
        self.values: dict[str, View] = {}  # by the path of each box that has been lowered
        self.recalled: dict[str, View] = {}  # each latent, with those of the cached tokens
        self.shared: dict[Hashable, View] = {}  # tables that several boxes use

    def buffer(self, box: Box, rows: Rows, feed: Callable[[Step, Ids], Floats] | None = None) -> View:
        """Returns a new buffer for a box's value.

        All of a token's heads share one row, but each of a token's experts has a row of its own.
        """
        copies = volume(box.shape[1:2], 1) if len(box.shape) == 3 and token_axis(box.shape) == 0 else 1
        return View(Buffer(rows, volume(box.shape, 1) // copies, copies, has_keys(box.shape), feed))

    def op(
        self, kind: object, box: Box, rows: Rows, *settings: object, inputs: list[View] | None = None
    ) -> View:
        """Adds an op whose output has the box's shape. `inputs` are by default the box's own."""
        inputs = self.inputs(box, rows) if inputs is None else inputs
        output = self.buffer(box, rows)
        self.ops.append(Op(kind, inputs, output, settings, [box.path]))
        return output

    def place(self, layer: str, index: int = 0) -> _core.Place:
        """Returns where the cache keeps a layer's values or state. One with no cache uses scratch space."""
        return self.layout.places.get((layer, index), self.layout.scratch)

    def table(self, key: Hashable, rows: Rows, width: int, feed: Callable[[Step, Ids], Floats]) -> View:
        """Returns a buffer that Python fills before each step. One serves all the boxes that give its key."""
        return self.shared.setdefault((key, rows), View(Buffer(rows, width, feed=feed)))

    def inputs(self, box: Box, rows: Rows) -> list[View]:
        return [self.value(path, rows) for path in box.inputs]

    def value(self, path: str, rows: Rows) -> View:
        """Returns a box's value on the given rows, adding a Gather op if it was computed on all rows."""
        view, box = self.values[path], self.graph.boxes[path]
        if rows == Rows.KEYS and path in self.recalled:
            return self.recalled[path]
        if view.buffer.rows == rows or token_axis(box.shape) is None:
            return view
        return self.op(_core.Gather, box, rows, rows, inputs=[view])
