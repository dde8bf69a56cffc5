"""Packs a model's parameters into one block of memory, in the layout that the kernels read."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache, partial
from itertools import takewhile
from typing import Any

import numpy as np

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.graph import Box, Graph
from cutaway.architecture.leaves import Dropout, Lookup, Norm, RMSNorm
from cutaway.architecture.shapes import volume
from cutaway.backends.native import _core, quantising
from cutaway.backends.native._core import PANEL
from cutaway.backends.native.matrices import Matrix, matrices, round_up
from cutaway.backends.native.quantising import MOST_OUTLIERS
from cutaway.checkpoints.tensors import Array, widen

FORMAT_VERSION = 3  # of the block; a change to its layout or to the rounding needs a new one

_FLOAT, _BYTE, _INDEX = np.dtype(np.float32), np.dtype(np.uint8), np.dtype(np.int32)
_ROWS = 64 * PANEL  # packed at a time


@dataclass(frozen=True)
class Part:
    offset: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]


class Packing:
    """The layout of the packed block, which depends only on the parameters' shapes and types.

    Embedding tables are left out. A step needs few of their rows, and reads those from the checkpoint.
    """

    def __init__(
        self, architecture: Architecture, dtype: Callable[[str], np.dtype[Any]], precision: str
    ) -> None:
        self.size = 0
        self.parts: dict[str, Part] = {}
        self.matrices = {matrix.path: matrix for matrix in matrices(architecture, precision)}
        self.vectors: list[str] = []
        self._graph = architecture.graph
        for box in architecture.graph.boxes.values():
            vectors = {} if isinstance(box.leaf, Lookup) else box.parameters()
            if matrix := self.matrices.get(box.path):
                vectors.pop(matrix.name, None)
                self._add_matrix(box, matrix, dtype(matrix.name))
            for name, parameter in vectors.items():
                self.vectors.append(name)
                self._add(name, parameter.shape, _FLOAT)

    def _add(self, name: str, shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
        self.parts[name] = Part(self.size, shape, dtype)
        self.size += round_up(math.prod(shape) * dtype.itemsize, 64)

    def _add_matrix(self, box: Box, matrix: Matrix, stored: np.dtype[Any]) -> None:
        stack, panels = matrix.experts or 1, -(-matrix.outputs // PANEL)
        if not matrix.rounded:
            return self._add(f"{box.path}/panels", (stack, panels, matrix.depth, PANEL), stored)
        self._add(f"{box.path}/factors", (matrix.depth,), _FLOAT)
        if box.gives_token_logits:
            self._add(f"{box.path}/mean", (matrix.inputs,), _FLOAT)
        elif not matrix.experts and _reads_a_norm(self._graph, box):
            self._add(f"{box.path}/outliers", (MOST_OUTLIERS,), _INDEX)  # the unused places hold -1
            self._add(f"{box.path}/outlier_weights", (MOST_OUTLIERS, matrix.outputs), _FLOAT)
        self._add(f"{box.path}/scales", (stack, panels * PANEL), _FLOAT)
        return self._add(f"{box.path}/panels", (stack, panels, matrix.depth // 4, PANEL, 4), _BYTE)

    def views(self, block: Array) -> dict[str, Array]:
        return {
            name: np.ndarray(part.shape, part.dtype, block, part.offset) for name, part in self.parts.items()
        }

    def fill(self, block: Array, weights: Mapping[str, Array]) -> None:
        """Write the weights into a block of zeros."""
        arrays = self.views(block)
        for name in self.vectors:
            arrays[name][...] = widen(weights[name])
        outliers = cache(partial(self._outliers, arrays))
        for path, matrix in self.matrices.items():
            stack = weights[matrix.name].reshape(-1, matrix.outputs, matrix.inputs)
            if matrix.rounded:
                _prepare_inputs(
                    arrays, path, stack, outliers(matrix.inputs) if f"{path}/outliers" in arrays else []
                )
            _fill_matrix(arrays, path, matrix, stack)

    def _outliers(self, arrays: Mapping[str, Array], width: int) -> list[int]:
        norms = [
            box
            for box in self._graph.boxes.values()
            if isinstance(box.leaf, Norm) and box.leaf.width == width
        ]
        return quantising.outlier_channels(
            [norm_gain(box, arrays) ** 2 + arrays.get(f"{box.path}.bias", 0) ** 2 for box in norms]
        )

    def linear_weights(self, arrays: Mapping[str, Array], path: str) -> _core.Weights:
        matrix = self.matrices[path]
        outliers = arrays.get(f"{path}/outliers", np.empty(0, _INDEX))
        # They are indices that were read from a file, so they are checked.
        valid = takewhile(lambda channel: 0 <= channel < matrix.inputs, outliers.tolist())
        return _core.Weights(
            arrays[f"{path}/panels"].view(np.uint8),
            _core.Format["int8" if matrix.rounded else self.parts[f"{path}/panels"].dtype.name],
            matrix.depth,
            matrix.outputs,
            matrix.experts,
            arrays.get(f"{path}.bias"),
            arrays.get(f"{path}/scales"),
            arrays.get(f"{path}/factors"),
            arrays.get(f"{path}/mean"),
            outliers[: len(list(valid))],
            arrays.get(f"{path}/outlier_weights"),
        )


def norm_gain(box: Box, arrays: Mapping[str, Array]) -> Array:
    """Returns what a norm multiplies its result by."""
    if not box.parameters():
        return np.ones(volume(box.shape[-1:], 1), np.float32)
    weight = arrays[box.weight_name]
    return 1 + weight if isinstance(box.leaf, RMSNorm) and box.leaf.gain == "one-plus" else weight


def _reads_a_norm(graph: Graph, box: Box) -> bool:
    source = graph.boxes[box.inputs[0]]
    return _reads_a_norm(graph, source) if isinstance(source.leaf, Dropout) else isinstance(source.leaf, Norm)


def _prepare_inputs(arrays: Mapping[str, Array], path: str, stack: Array, outliers: list[int]) -> None:
    """Computes what an int8 layer applies to its inputs: their factors, and any mean or outliers."""
    factors, spread = arrays[f"{path}/factors"], None
    if f"{path}/mean" in arrays:
        arrays[f"{path}/mean"][...], spread = quantising.column_statistics(stack)
    factors[...] = quantising.input_factors(len(factors), spread)
    if f"{path}/outliers" in arrays:
        arrays[f"{path}/outliers"][...] = outliers + [-1] * (MOST_OUTLIERS - len(outliers))
        arrays[f"{path}/outlier_weights"][: len(outliers)] = widen(stack[0].T[outliers])
        factors[outliers] = 0


def _fill_matrix(arrays: Mapping[str, Array], path: str, matrix: Matrix, stack: Array) -> None:
    panels, mean = arrays[f"{path}/panels"], arrays.get(f"{path}/mean")
    for expert, weight in enumerate(stack):
        for start in range(0, matrix.outputs, _ROWS):
            rows = weight[start : start + _ROWS]
            if matrix.rounded:
                rows, scales = quantising.quantise(rows, arrays[f"{path}/factors"], mean)
                arrays[f"{path}/scales"][expert, start : start + len(rows)] = scales
            if ragged := -len(rows) % PANEL:
                rows = np.concatenate([rows, np.zeros((ragged, matrix.depth), rows.dtype)])
            target = panels[expert, start // PANEL : (start + len(rows)) // PANEL]
            # A panel is stored input by input, so write it through a transposed view.
            by_column = target.swapaxes(1, 2)
            by_column[...] = rows.reshape(by_column.shape)
