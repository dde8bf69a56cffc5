"""Lists a model's weight matrices, and says how each precision stores them and the cache.

It must not import NumPy, since `cutaway.cost` uses it and has to start quickly.
"""

from collections.abc import Iterator
from dataclasses import dataclass

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.cache import LayerCache
from cutaway.architecture.leaves import Linear, Route, Unembed
from cutaway.architecture.shapes import sizes, volume
from cutaway.backends.native._core import GROUP, PANEL

INT4_GROUP_BYTES = GROUP // 2 + 2  # its weights, and a bfloat16 scale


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
    bits: int | None  # 8 or 4; None if it keeps its stored type

    @property
    def depth(self) -> int:
        """The number of inputs as the kernels see it, which if it is quantised is padded to whole groups."""
        return round_up(self.inputs, GROUP) if self.bits else self.inputs

    @property
    def quantised_bytes(self) -> int:
        """In int8, each output has a float32 scale. In int4, each of its groups has a bfloat16 one."""
        each = self.depth + 4 if self.bits == 8 else self.depth // GROUP * INT4_GROUP_BYTES
        return (self.experts or 1) * round_up(self.outputs, PANEL) * each


def routers(architecture: Architecture) -> set[str]:
    return {box.inputs[0] for box in architecture.graph.boxes.values() if isinstance(box.leaf, Route)}


def matrices(architecture: Architecture, precision: str) -> Iterator[Matrix]:
    exact = routers(architecture)  # a rounding error in one would change which experts run
    for box in architecture.graph.boxes.values():
        if isinstance(box.leaf, Linear | Unembed):
            name = box.weight_name
            *_, outputs, inputs = architecture.parameters[name].shape
            bits: int | None = None
            if precision != "exact" and box.path not in exact and outputs >= PANEL:
                bits = 4 if precision == "int4" and "head" not in box.roles else 8
            yield Matrix(box.path, name, box.experts.count if box.experts else 0, outputs, inputs, bits)


def quantised_bytes(architecture: Architecture, precision: str, stored: int) -> int:
    """Returns the model's size in bytes at int8 or int4 precision.

    A weight that is not quantised takes `stored` bytes. A tied table counts once, as its quantised copy.
    """
    rounded = [matrix for matrix in matrices(architecture, precision) if matrix.bits]
    replaced = sum(architecture.parameters[name].size for name in {matrix.name for matrix in rounded})
    return sum(one.quantised_bytes for one in rounded) + stored * (architecture.parameter_count - replaced)


def cache_capacity(tokens: int) -> int:
    """Rounds a number of tokens up to what a cache allocates, since keys are stored in whole panels."""
    return round_up(tokens, PANEL)


def keeps_halves(layer: LayerCache | None, precision: str) -> bool:
    """Whether a layer's keys and values are kept in float16. Latents and states never are."""
    return bool(layer and precision != "exact" and layer.holds_heads)


def strips(layer: LayerCache, precision: str) -> list[tuple[int, bool]]:
    """Returns the floats that each strip of a layer's cache takes for a token, and whether it holds keys."""
    if not layer.holds_heads:
        return [(volume(shape, 1), False) for shape in layer.shapes]
    (heads, _, key), (_, _, value) = (sizes(shape, 1) for shape in layer.shapes)
    key, value = (-(-size // 2) if keeps_halves(layer, precision) else size for size in (key, value))
    return [(value, False)] * heads + [(key, True)] * heads


def allocated_cache_bytes(architecture: Architecture, precision: str, tokens: int, source: int) -> int:
    """Returns the size of the cache that the engine makes for a sequence of that length, and its source."""
    rooms = {"read-only": cache_capacity(source), "state": 1}
    return 4 * sum(
        sum(size for size, _ in strips(layer, precision))
        * rooms.get(layer.kind, cache_capacity(layer.room(tokens)))
        for layer in architecture.cache
    )
