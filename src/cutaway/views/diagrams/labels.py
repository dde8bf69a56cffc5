"""The words on each box, and on each closed group of boxes."""

import math
from dataclasses import dataclass, field, replace

from cutaway.architecture import leaves
from cutaway.architecture.description import Architecture
from cutaway.architecture.graph import AttentionSite, Box
from cutaway.architecture.lora import is_lora
from cutaway.architecture.shapes import KEYS, TOKENS, Shape
from cutaway.views.diagrams.diagram import Choice, Figure, Role, Sharing, Triangle
from cutaway.views.lettering import unbroken

FUNCTIONS = {"gelu": "GELU", "gelu-tanh": "GELU (tanh)", "relu": "ReLU", "silu": "SiLU", "tanh": "tanh"}
INPUTS = {"tokens": "token ids", "positions": "positions", "segments": "segment ids"}

_LINEARS = {
    "qkv": "QKV projection",
    "out": "Output projection",
    "up": "Up projection",
    "gate": "Gate projection",
    "down": "Down projection",
    "router": "Router",
    "dense": "Dense",
    "unembed": "Unembedding",
}
_HEADS = {
    "next-token": "Next-token head",
    "masked": "Masked-LM head",
    "classify": "Sequence classifier",
    "tokens": "Token classifier",
    "none": "Head",
}
_PROJECTED: dict[Role, str] = {"query": "Queries Q", "key": "Keys K", "value": "Values V"}
_COUNTED_AXES = {"heads": "heads", "kv_heads": "KV heads", "experts": "experts", "active": "active"}


@dataclass(frozen=True)
class Label:
    title: str
    role: Role
    notes: list[str] = field(default_factory=list)
    figure: Figure | None = None


def spell_shape(shape: Shape, batch: int | None, tokens: int | None) -> str:
    """With its batch axis. An axis whose size is not known keeps its name."""
    axes = [str(batch or "batch")]
    for axis in shape:
        if axis in (TOKENS, KEYS):
            axes.append(str(tokens or axis.name))
        else:
            axes.append(unbroken(f"{_COUNTED_AXES.get(axis.name, '')} {axis.size}".strip()))
    return " × ".join(axes)


def weight_notes(box: Box) -> list[str]:
    """A matrix is written inputs × outputs, as it stands in x W."""
    shapes = {name: item.shape for name, item in box.leaf.parameters().items()}
    match box.leaf:
        case leaves.Linear():
            shapes["weight"] = shapes["weight"][::-1]
        case leaves.Unembed(width=width, vocab=vocab):
            shapes = {"weight": (width, vocab), **shapes}
    spelled = [f"{name} {unbroken(' × '.join(map(str, shape)))}" for name, shape in shapes.items()]
    return [", ".join(spelled).replace("bias ", unbroken("bias "))] if shapes else []


def size_notes(box: Box) -> list[str]:
    """The short form of `weight_notes`."""
    match box.leaf:
        case leaves.Lookup(rows=rows, width=width):
            return [f"{rows} × {width}"]
        case leaves.Linear(inputs=inputs, outputs=outputs) | leaves.Unembed(width=inputs, vocab=outputs):
            return [f"{inputs} → {outputs}"]
    return []


def box_label(model: Architecture, box: Box, role: Role) -> Label:
    """`role` is that of the part of the model that the box is in."""
    match leaf := box.leaf:
        case leaves.Lookup():
            others = (other.leaf for other in model.graph.boxes.values())
            tied = any(isinstance(other, leaves.Unembed) and other.table == box.path for other in others)
            title = f"{leaf.source.removesuffix('s').capitalize()} embedding"
            return Label(title, "embedding", ["tied to the unembedding"] if tied else [])
        case leaves.Sinusoid():
            return Label("Sinusoidal positions", "embedding", [f"fixed, base {number(leaf.base)}"])
        case leaves.Linear() if is_lora(box.path):
            return Label(f"LoRA {leaf.name}", role)
        case leaves.Linear():
            return Label("Classifier" if leaf.axis == "labels" else _LINEARS.get(leaf.name, "Linear"), role)
        case leaves.Unembed():
            return Label("Unembedding", "head", [f"tied to {leaf.table}"])
        case leaves.Pick():
            return Label(f"Take the {leaf.token} token", role)
        case leaves.Norm():
            final = "Final " if leaf.name == "final_norm" else ""
            return Label(final + type(leaf).__name__, "norm", ["in each head"] if role in _PROJECTED else [])
        case leaves.Activation():
            return Label(FUNCTIONS[leaf.function], role)
        case leaves.Scale():
            return Label(f"Scale by {number(leaf.factor)}", "plain")
        case leaves.Dropout():
            return Label(f"Dropout {number(leaf.rate)}", "plain")
        case leaves.Join():
            return Label("⊗" if isinstance(leaf, leaves.Multiply) else "⊕", "plain")
        case leaves.Route():
            count = box.shape[-1].size or 0
            notes = ["softmax, renormalised" if leaf.normalize else "softmax"]
            return Label(f"Top {leaf.active} of {count}", "routing", notes, Choice(count, leaf.active))
        case leaves.Dispatch():
            return Label("Dispatch", "routing", [f"each token to {counted(leaf.active, 'expert')}"])
        case leaves.Combine():
            return Label("Combine", "routing", ["sum, weighted by the router"])
    return _attention_box(model, box, role)


def _attention_box(model: Architecture, box: Box, role: Role) -> Label:
    cached = any(box.path in (site.key, site.value) for site in model.graph.attention) and model.causal
    cache = ["kept in the KV cache"] if cached else []
    match leaf := box.leaf:
        case leaves.SplitHeads():
            title = _PROJECTED.get(role, "Heads")
            return Label(title, role, [f"split into {counted(leaf.heads, 'head')} of {leaf.size}", *cache])
        case leaves.Rope():
            return Label("RoPE", role, [spell_rotation(leaf.rotation), *cache])
        case leaves.Scores():
            query, key = (model.graph.boxes[path].shape for path in box.inputs)
            sharing = _sharing(query, key)
            notes = [_heads(query, key)] if sharing else []
            return Label(f"Scores {unbroken(spell_scale(leaf.scale, query))}", "attention", notes, sharing)
        case leaves.Mask(window=None):
            return Label("Causal mask", "attention", ["later keys get −∞"], Triangle(False))
        case leaves.Mask():
            notes = [f"each query sees the last {leaf.window} keys"]
            return Label("Sliding-window mask", "attention", notes, Triangle(True))
        case leaves.Softmax():
            return Label("Softmax", "attention", ["the attention weights"])
        case leaves.Mix():
            return Label("Weighted sum of V", "attention")
        case leaves.MergeHeads():
            return Label("Concatenate heads", role)
    return Label(type(leaf).__name__, role)


def group_label(model: Architecture, path: str, boxes: list[Box]) -> Label:
    """For the group at `path`, judged by the boxes that are in it."""
    ranks = [f"rank {box.shape[-1].size}" for box in boxes if box.shape[-1].name == "rank"][:1]
    if is_lora(path):
        return Label("LoRA", "plain", ranks)
    label = _group(model, path, [box for box in boxes if not is_lora(box.path)])
    adapted = ranks if label.role != "plain" else []
    return replace(label, notes=[*label.notes, *(f"LoRA of {rank}" for rank in adapted)])


def _group(model: Architecture, path: str, boxes: list[Box]) -> Label:
    inside = [box.leaf for box in boxes]
    paths = {box.path for box in boxes}
    sites = [site for site in model.graph.attention if site.output in paths]
    if any(leaf.arity == 0 for leaf in inside):
        return Label("Input", "embedding")
    if path == "head":
        return _head(model, boxes)
    if sites and any(isinstance(leaf, leaves.Add | leaves.Activation) for leaf in inside):
        return _block(model, path, boxes)
    if sites:
        return _attention(model, sites[0], boxes)
    if any(isinstance(leaf, leaves.Linear) for leaf in inside):
        return _feed_forward(boxes)
    return Label("Group", "plain", [" → ".join(box_label(model, box, "plain").title for box in boxes)])


def _head(model: Architecture, boxes: list[Box]) -> Label:
    steps = [box for box in boxes if not isinstance(box.leaf, leaves.Dropout)]
    labels = [box_label(model, box, "head") for box in steps]
    notes = [", ".join(unbroken(label.title) for label in labels)]
    notes += [note for box in steps[-2:] for note in size_notes(box)][-1:]
    notes += [note for label in labels for note in label.notes]
    return Label(_HEADS[model.head], "head", notes)


def _block(model: Architecture, path: str, boxes: list[Box]) -> Label:
    notes = []
    for inner in model.graph.groups:
        if inner.rpartition(".")[0] == path:
            label = group_label(model, inner, boxes_in(model, inner))
            notes.append(": ".join([label.title, *label.notes[:1]]))
    norms = dict.fromkeys(type(box.leaf).__name__ for box in boxes if isinstance(box.leaf, leaves.Norm))
    placement = model.recipe.norm_placement.removesuffix("-norm") + "-norm" if model.recipe else None
    if wiring := ", ".join(filter(None, [placement, *norms])):
        notes.append(wiring)
    return Label("Transformer block", "plain", notes)


def _attention(model: Architecture, site: AttentionSite, boxes: list[Box]) -> Label:
    query, key = (model.graph.boxes[path].shape for path in (site.query, site.key))
    mask = "causal mask" if site.node.causal else "no mask"
    traits = [f"sliding window of {site.node.window}" if site.node.window else mask]
    traits += ["RoPE"] * any(isinstance(box.leaf, leaves.Rope) for box in boxes)
    traits += ["QK norm"] * any(isinstance(box.leaf, leaves.Norm) and len(box.shape) == 3 for box in boxes)
    sharing = _sharing(query, key)
    title = "Grouped-query attention" if sharing else "Self-attention"
    return Label(title, "attention", [_heads(query, key), ", ".join(traits)], sharing)


def _feed_forward(boxes: list[Box]) -> Label:
    for box in boxes:
        if isinstance(box.leaf, leaves.Route):
            notes = [f"{box.leaf.active} of {counted(box.shape[-1].size or 0, 'expert')} for each token"]
            return Label("Mixture of experts", "feed-forward", notes)
    linears = [box.leaf for box in boxes if isinstance(box.leaf, leaves.Linear)]
    gated = any(isinstance(box.leaf, leaves.Multiply) for box in boxes)
    in_line = linears[1:] if gated else linears  # a gate is as wide as the projection beside it
    widths = [linears[0].inputs, *(leaf.outputs for leaf in in_line)]
    functions = [FUNCTIONS[box.leaf.function] for box in boxes if isinstance(box.leaf, leaves.Activation)]
    notes = [" → ".join(map(str, widths)), *dict.fromkeys(functions)]
    return Label("Gated feed-forward" if gated else "Feed-forward", "feed-forward", notes)


def output_label(model: Architecture) -> Label:
    """What becomes of the last box's value. The tree ends at the logits."""
    classifier = model.recipe.classifier if model.recipe else None
    problem = classifier.problem if classifier and model.head == "classify" else None
    if model.head == "none":
        return Label("hidden states", "head")
    if problem == "multi-label":
        return Label("Sigmoid", "head", ["a probability for each label"])
    if problem == "regression" or model.graph.box("head").shape[-1].size == 1:
        return Label("scores", "head")
    outcome = {"next-token": "next-token", "masked": "masked-token"}.get(model.head, "label")
    return Label("Softmax", "head", [f"{outcome} probabilities"])


def boxes_in(model: Architecture, path: str) -> list[Box]:
    """The box at a path, or those of the group there."""
    if path in model.graph.boxes:
        return [model.graph.boxes[path]]
    prefix = f"{path}."
    return [box for inner, box in model.graph.boxes.items() if inner.startswith(prefix)]


def _sharing(query: Shape, key: Shape) -> Sharing | None:
    heads, kv_heads = query[0].size or 1, key[0].size or 1
    return Sharing(kv_heads, heads // kv_heads) if heads != kv_heads else None


def _heads(query: Shape, key: Shape) -> str:
    heads = f"{counted(query[0].size or 0, 'head')} of {query[-1].size}"
    return f"{heads} share {counted(key[0].size or 0, 'KV head')}" if _sharing(query, key) else heads


def spell_scale(scale: float, query: Shape) -> str:
    size = query[-1].size or 1
    return f"QKᵀ / √{size}" if math.isclose(scale, size**-0.5) else f"QKᵀ × {number(scale)}"


def spell_rotation(rotation: leaves.Rotation) -> str:
    scaling = "" if rotation.scaling == "none" else f", {rotation.scaling} scaling ×{number(rotation.factor)}"
    return f"base {number(rotation.base)}{scaling}"


def number(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) and abs(value) < 1e12 else f"{value:.6g}"


def counted(count: int, noun: str) -> str:
    return unbroken(f"{count} {noun}{'' if count == 1 else 's'}")
