"""Counts an architecture's parameters and FLOPs."""

from collections import Counter

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.graph import Box
from cutaway.architecture.leaves import Norm


def _size(box: Box) -> int:
    return sum(parameter.size for parameter in box.parameters().values() if parameter.learned)


def parameters_by_part(model: Architecture) -> dict[str, int]:
    """Counts the parameters in each part of the model.

    All the norms count as one part, and so do all the LoRA adapters. Every other parameter counts under the
    name of its group: embed, attn, ffn, head and so on. An encoder's parts are apart, as in "encoder attn".
    A mixture has three: "ffn routers", "ffn experts", and "ffn shared" for what every token goes through.
    """
    boxes = model.graph.boxes.values()
    mixtures = {_part(model, box.path) for box in boxes if box.experts and "feed-forward" in box.roles}
    counts: Counter[str] = Counter()
    for box in (box for box in boxes if box.parameters()):
        if isinstance(box.leaf, Norm):
            part = "norms"
        elif "adapter" in box.roles:
            part = "LoRA"
        else:
            group = _part(model, box.path)
            kind = " experts" if box.experts else " routers" if "routing" in box.roles else ""
            part = group.rpartition(".")[2] + (kind or " shared" * (group in mixtures))
        counts[f"encoder {part}" if "encoder" in box.roles else part] += _size(box)
    return {part: count for part, count in counts.items() if count}


def _part(model: Architecture, path: str) -> str:
    """Returns a path up to the name after its innermost block, or else up to its first name in its stack."""
    group = path.rpartition(".")[0]
    found = not group or model.graph.groups[group].role in ("block", "encoder")
    return path if found else _part(model, group)


def active_parameters(model: Architecture) -> int:
    """Counts the parameters that one token uses: all but those of the experts that it skips."""
    return sum(
        _size(box) // box.experts.count * box.experts.active if box.experts else _size(box)
        for box in model.graph.boxes.values()
    )


def flops(model: Architecture, tokens: int, keys: int | None = None, source: int | None = None) -> int:
    """Counts the FLOPs for one sequence, as twice the multiply-adds of its matrix products."""
    return 2 * sum(box.multiply_adds(tokens, keys, source) for box in model.graph.boxes.values())


def source_flops(model: Architecture, source: int) -> int:
    """Counts the FLOPs that are spent once on a source: the encoder, and cross-attention's K and V."""
    return 2 * sum(box.multiply_adds(source) for box in model.graph.boxes.values() if box.on_source)


def decode_flops(model: Architecture, cached: int, source: int) -> int:
    """Counts the FLOPs of one more token after `cached`. All that a source gives was computed before it."""
    boxes = (box for box in model.graph.boxes.values() if not box.on_source)
    return 2 * sum(box.multiply_adds(1, cached + 1, source) for box in boxes)
