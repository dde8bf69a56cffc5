"""Collects the ops of one program, and knows which buffer holds each box's value."""

from collections.abc import Callable, Hashable, Mapping

from cutaway.architecture.graph import Box, Graph
from cutaway.architecture.shapes import KEYS, TOKENS, volume
from cutaway.backends.native import _core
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
    ) -> None:
        """`arrays` holds the packed parameters by name. `tables` reads rows of each Lookup, by its path."""
        self.graph, self.packing, self.arrays, self.tables = graph, packing, arrays, tables
        self.ops: list[Op] = []
        self.values: dict[str, View] = {}  # by the path of each box that has been lowered
        self.shared: dict[Hashable, View] = {}  # tables that several boxes use

    def buffer(self, box: Box, rows: Rows, feed: Callable[[Step, Ids], Floats] | None = None) -> View:
        """Room for a box's value. A token's heads share a row, while each of its experts has its own."""
        copies = volume(box.shape[1:2], 1) if len(box.shape) == 3 and box.shape[0] == TOKENS else 1
        return View(Buffer(rows, volume(box.shape, 1) // copies, copies, KEYS in box.shape, feed))

    def op(
        self, kind: object, box: Box, rows: Rows, *settings: object, inputs: list[View] | None = None
    ) -> View:
        """Adds an op that gives a value of the box's shape. It reads the box's inputs unless told others."""
        inputs = self.inputs(box, rows) if inputs is None else inputs
        output = self.buffer(box, rows)
        self.ops.append(Op(kind, inputs, output, settings, [box.path]))
        return output

    def inputs(self, box: Box, rows: Rows) -> list[View]:
        return [self.value(path, rows) for path in box.inputs]

    def value(self, path: str, rows: Rows) -> View:
        """A box's value on the given rows: as it is, or gathered from all of them."""
        view, box = self.values[path], self.graph.boxes[path]
        if view.buffer.rows == rows or TOKENS not in box.shape:
            return view
        return self.op(_core.Gather, box, rows, rows, inputs=[view])
