"""The settings of a box or a group, in a few named values that a diff can compare."""

from collections import defaultdict
from collections.abc import Iterator

from cutaway.architecture import leaves
from cutaway.architecture.description import Architecture
from cutaway.architecture.graph import Box
from cutaway.architecture.lora import is_lora
from cutaway.views.diagrams.labels import FUNCTIONS, boxes_in, number, spell_rotation, spell_scale


def facts(model: Architecture, path: str) -> dict[str, str]:
    """Where the boxes of a group disagree, their values are listed with slashes."""
    found: dict[str, list[str]] = defaultdict(list)
    for box in boxes_in(model, path):
        for name, value in _facts(model, box, alone=box.path == path):
            if (text := _spell(value)) not in found[name]:
                found[name].append(text)
    return {name: "/".join(values) for name, values in found.items()}


def _spell(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return number(value) if isinstance(value, float) else str(value)


def _facts(model: Architecture, box: Box, alone: bool) -> Iterator[tuple[str, object]]:
    match leaf := box.leaf:
        case leaves.Lookup():
            yield from (("rows", leaf.rows), ("width", leaf.width), ("offset", leaf.offset))
        case leaves.Sinusoid():
            yield from (("fixed base", leaf.base), ("width", leaf.width))
        case leaves.Linear() if is_lora(box.path) and not alone:
            if leaf.axis == "rank":
                yield "LoRA rank", leaf.outputs
        case leaves.Linear():
            if alone:
                yield "inputs", leaf.inputs
            if alone or leaf.axis != "qkv":  # the heads already tell its size
                yield leaf.axis, leaf.outputs
            yield "bias", leaf.bias
            if leaf.axis == "vocab":
                yield "tied", False
        case leaves.Unembed():
            yield from (("inputs", leaf.width), ("vocab", leaf.vocab), ("bias", leaf.bias), ("tied", True))
        case leaves.Pick():
            yield "token", leaf.token
        case leaves.Norm():
            yield from (("norm", type(leaf).__name__), ("epsilon", leaf.epsilon))
            if alone:
                yield from (("width", leaf.width), ("bias", "bias" in leaf.parameters()))
        case leaves.Activation():
            yield "activation", FUNCTIONS[leaf.function]
        case leaves.Scale():
            yield "scale", leaf.factor
        case leaves.Dropout():
            yield "dropout", leaf.rate
        case leaves.Multiply():
            yield "gate", True
        case leaves.SplitHeads() if alone:
            yield from (("heads", leaf.heads), ("head_size", leaf.size), ("first column", leaf.start))
        case leaves.Rope():
            yield "RoPE", spell_rotation(leaf.rotation)
        case leaves.Scores():
            query, key = (model.graph.boxes[path].shape for path in box.inputs)
            yield from (("heads", query[0].size), ("kv_heads", key[0].size), ("head_size", query[-1].size))
            if alone or leaf.scale != (query[-1].size or 1) ** -0.5:  # the usual one follows from head_size
                yield "scores", spell_scale(leaf.scale, query)
        case leaves.Mask():
            yield "mask", f"window of {leaf.window}" if leaf.window else "causal"
        case leaves.Route():
            yield from (("active", leaf.active), ("rescaled", leaf.normalize))
    if box.experts:
        yield "experts", box.experts.count
