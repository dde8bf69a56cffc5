"""Parameters, bytes and FLOPs, counted from the boxes of an architecture."""

from collections import Counter

from cutaway.architecture.description import Architecture
from cutaway.architecture.graph import Box
from cutaway.architecture.leaves import Norm
from cutaway.architecture.lora import is_lora
from cutaway.backends.native._core import PANEL
from cutaway.backends.native.matrices import matrices, round_up, routers

FLOAT = 4  # bytes


def _size(box: Box) -> int:
    return sum(parameter.size for parameter in box.parameters().values())


def parameters_by_part(model: Architecture) -> dict[str, int]:
    """Norms together, and the rest by the outermost group that is not a repeat: embed, attn, ffn, head."""
    counts: Counter[str] = Counter()
    routing = routers(model)
    for box in model.graph.boxes.values():
        names = box.path.split(".")
        copies = [index for index, name in enumerate(names[:-1]) if name.isdigit()]
        part = names[copies[-1] + 1 if copies else 0]
        if isinstance(box.leaf, Norm):
            part = "norms"
        elif is_lora(box.path):
            part = "LoRA"
        elif box.experts or box.path in routing:
            part += " experts" if box.experts else " routers"
        counts[part] += _size(box)
    return {part: count for part, count in counts.items() if count}


def active_parameters(model: Architecture) -> int:
    """All of them, less those of the experts that a token does not go through."""
    return sum(
        _size(box) // box.experts.count * box.experts.active if box.experts else _size(box)
        for box in model.graph.boxes.values()
    )


def flops(model: Architecture, tokens: int, keys: int | None = None) -> int:
    """Twice the multiply-adds of the matrix products, for one sequence."""
    return 2 * sum(box.multiply_adds(tokens, keys) for box in model.graph.boxes.values())


def cache_bytes(model: Architecture, tokens: int) -> int:
    return FLOAT * model.cached_per_token * round_up(tokens, PANEL)


def int8_bytes(model: Architecture, stored: int) -> int:
    """A byte a weight and a scale for each output, for the matrices that are rounded.

    The rest take `stored` bytes each. A tied table is counted once, as its rounded copy.
    """
    rounded = [matrix for matrix in matrices(model, "int8") if matrix.rounded]
    replaced = sum(model.parameters[name].size for name in {matrix.name for matrix in rounded})
    packed = sum((one.experts or 1) * round_up(one.outputs, PANEL) * (one.depth + FLOAT) for one in rounded)
    return packed + stored * (model.parameter_count - replaced)
