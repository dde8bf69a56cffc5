"""Parameters and FLOPs, counted from the boxes of an architecture."""

from collections import Counter

from cutaway.architecture.description import Architecture
from cutaway.architecture.graph import Box
from cutaway.architecture.leaves import Norm


def _size(box: Box) -> int:
    return sum(parameter.size for parameter in box.parameters().values())


def parameters_by_part(model: Architecture) -> dict[str, int]:
    """Norms are counted together, and so is LoRA. The rest go by name: embed, attn, ffn, head and so on."""
    counts: Counter[str] = Counter()
    for box in model.graph.boxes.values():
        if isinstance(box.leaf, Norm):
            part = "norms"
        elif "adapter" in box.roles:
            part = "LoRA"
        else:
            kind = " experts" if box.experts else " routers" if "routing" in box.roles else ""
            part = _part_name(model, box.path) + kind
        counts[part] += _size(box)
    return {part: count for part, count in counts.items() if count}


def _part_name(model: Architecture, path: str) -> str:
    """The first name in a path after its innermost block, or its very first if it is in no block."""
    group, _, name = path.rpartition(".")
    return name if not group or model.graph.groups[group].role == "block" else _part_name(model, group)


def active_parameters(model: Architecture) -> int:
    """All of them, less those of the experts that a token does not go through."""
    return sum(
        _size(box) // box.experts.count * box.experts.active if box.experts else _size(box)
        for box in model.graph.boxes.values()
    )


def flops(model: Architecture, tokens: int, keys: int | None = None) -> int:
    """Twice the multiply-adds of the matrix products, for one sequence."""
    return 2 * sum(box.multiply_adds(tokens, keys) for box in model.graph.boxes.values())
