"""Lists a model's weight matrices, and says which of them int8 quantises.

It must not import NumPy, since `cutaway.cost` uses it and has to start quickly.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.leaves import Linear, Route, Unembed
from cutaway.backends.native._core import GROUP, PANEL


def round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


@dataclass(frozen=True)
class Matrix:
    """The weight of the Linear or Unembed at `path`."""

    path: str
    name: str  # of the parameter, which for an Unembed is the table's
    experts: int
    outputs: int
    inputs: int
    rounded: bool

    @property
    def depth(self) -> int:
        """The number of inputs as the kernels see it, which in int8 is padded to whole groups."""
        return round_up(self.inputs, GROUP) if self.rounded else self.inputs


def routers(architecture: Architecture) -> set[str]:
    return {box.inputs[0] for box in architecture.graph.boxes.values() if isinstance(box.leaf, Route)}


def matrices(architecture: Architecture, precision: str) -> Iterator[Matrix]:
    exact = routers(architecture)  # a rounding error in one would change which experts run
    for box in architecture.graph.boxes.values():
        if isinstance(box.leaf, Linear | Unembed):
            name = box.weight_name
            *_, outputs, inputs = architecture.parameters[name].shape
            rounded = precision == "int8" and box.path not in exact and outputs >= PANEL
            yield Matrix(box.path, name, box.experts.count if box.experts else 0, outputs, inputs, rounded)


def int8_bytes(architecture: Architecture, stored: int) -> int:
    """Returns the model's size in bytes at int8 precision.

    A quantised matrix takes a byte for each weight and a float32 scale for each output. Every other weight
    takes `stored` bytes. A tied table is counted once, as its quantised copy.
    """
    rounded = [matrix for matrix in matrices(architecture, "int8") if matrix.rounded]
    replaced = sum(architecture.parameters[name].size for name in {matrix.name for matrix in rounded})
    packed = sum((one.experts or 1) * round_up(one.outputs, PANEL) * (one.depth + 4) for one in rounded)
    return packed + stored * (architecture.parameter_count - replaced)


def cache_capacity(tokens: int) -> int:
    """Rounds a number of tokens up to what a cache allocates, since keys are stored in whole panels."""
    return round_up(tokens, PANEL)


def allocated_cache_bytes(architecture: Architecture, tokens: int, source: int) -> int:
    """Returns the size of the cache that the engine makes for a sequence of that length, and its source."""
    rooms = {"read-only": cache_capacity(source), "state": 1}
    return 4 * sum(
        layer.width * rooms.get(layer.kind, cache_capacity(layer.room(tokens)))
        for layer in architecture.cache
    )
