"""Parameters, bytes and FLOPs, counted from the boxes of an architecture."""

from collections import Counter
from collections.abc import Iterator

from cutaway.architecture.description import Architecture
from cutaway.architecture.graph import Box
from cutaway.architecture.leaves import Linear, Norm, Route, Unembed

# How the native engine pads what it holds.
CACHE_TOKENS = 16
INT8_INPUTS, INT8_OUTPUTS = 64, 16
FLOAT = 4


def _round_up(count: int, unit: int) -> int:
    return -(-count // unit) * unit


def _size(box: Box) -> int:
    return sum(parameter.size for parameter in box.parameters().values())


def parameters_by_part(model: Architecture) -> dict[str, int]:
    """Norms together, and the rest by the outermost group that is not a repeat: embed, attn, ffn, head."""
    counts: Counter[str] = Counter()
    routers = _routers(model)
    for box in model.graph.boxes.values():
        names = box.path.split(".")
        copies = [index for index, name in enumerate(names[:-1]) if name.isdigit()]
        part = names[copies[-1] + 1 if copies else 0]
        if isinstance(box.leaf, Norm):
            part = "norms"
        elif box.experts or box.path in routers:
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
    return FLOAT * model.cached_per_token * _round_up(tokens, CACHE_TOKENS)


def int8_bytes(model: Architecture, stored: int) -> int:
    """A byte a weight and a scale for each output, for the matrices that are rounded.

    The rest take `stored` bytes each. A tied table is counted once, as its rounded copy.
    """
    total = stored * model.parameter_count
    replaced = set()
    for name, copies, outputs, inputs in _rounded(model):
        total += copies * _round_up(outputs, INT8_OUTPUTS) * (_round_up(inputs, INT8_INPUTS) + FLOAT)
        replaced.add(name)
    return total - stored * sum(model.parameters[name].size for name in replaced)


def _rounded(model: Architecture) -> Iterator[tuple[str, int, int, int]]:
    """Each such matrix's name, copies, outputs and inputs."""
    routers = _routers(model)
    for box in model.graph.boxes.values():
        if isinstance(box.leaf, Linear | Unembed) and box.path not in routers:
            name = f"{box.leaf.table if isinstance(box.leaf, Unembed) else box.path}.weight"
            *_, outputs, inputs = model.parameters[name].shape
            if outputs >= INT8_OUTPUTS:
                yield name, box.experts.count if box.experts else 1, outputs, inputs


def _routers(model: Architecture) -> set[str]:
    return {box.inputs[0] for box in model.graph.boxes.values() if isinstance(box.leaf, Route)}
