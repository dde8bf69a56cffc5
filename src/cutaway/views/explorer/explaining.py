"""What the inspector says of each box: its formula, a sentence for a learner, its shape and its cost."""

from typing import Any

from cutaway.architecture import leaves
from cutaway.architecture.description import Architecture
from cutaway.architecture.graph import Box
from cutaway.views.diagrams import labels
from cutaway.views.diagrams.diagram import tiles
from cutaway.views.diagrams.settings import facts
from cutaway.views.diagrams.view import View
from cutaway.views.lettering import printable

Words = tuple[str, str]  # a formula and a sentence

_LOOKUPS = {
    "tokens": "Each token's id picks a learned vector from a table. It knows nothing yet of the others.",
    "positions": "Each position picks a learned vector, which is how the model tells the tokens' order.",
    "segments": "A learned vector says whether a token is in the first text of a pair or in the second.",
}
_LINEARS = {
    "qkv": "One matrix makes every head's query, key and value from each token's vector.",
    "out": "Mixes the heads' results into one vector for each token.",
    "up": "Widens each token's vector. Each output is a neuron that looks for one pattern in it.",
    "gate": "A second wide projection, which decides how much of each neuron gets through.",
    "down": "Narrows the neurons back to one vector. Each active neuron writes its own direction.",
    "router": "Scores how well each expert suits each token.",
}
_PROJECTED = {
    "query": "A query says what a token is looking for in the others.",
    "key": "A key says what a token has to offer. Queries are compared with it.",
    "value": "A value is what a token hands over when another attends to it.",
}
_ACTIVATIONS = {
    "gelu": "x · Φ(x)",
    "gelu-tanh": "½x (1 + tanh(√(2/π) (x + 0.044715 x³)))",
    "relu": "max(0, x)",
    "silu": "x / (1 + e⁻ˣ)",
    "tanh": "tanh(x)",
}
_LOGITS = "Gives every token of the vocabulary a score, its logit. Softmax turns these into probabilities."
_GROUPS: dict[str, Words] = {
    "embedding": ("", "Turns each token into a vector. This is where the residual stream starts."),
    "attention": (
        "concat(softmax(Q Kᵀ · scale + mask) V) Wₒ",
        "Each token gathers information from the tokens that it can see. Nowhere else do tokens meet.",
    ),
    "feed-forward": ("", "Works on each token alone: it widens the vector, bends it, and narrows it again."),
    "head": ("", "Turns the last hidden states into the model's answer, as scores called logits."),
    "plain": ("", "A group of boxes. Its value is that of its last one."),
}


def explained(model: Architecture) -> dict[str, dict[str, Any]]:
    """By path, in running order."""
    drawn = {copy: tile for tile in tiles(View(model, "tensor").panel().body) for copy in tile.copies}
    entries = {}
    for path in model.paths:
        last, inside = model.graph.box(path), labels.boxes_in(model, path)
        if group := model.graph.groups.get(path):
            label = labels.group_label(model, path, inside)
            title, role, words = label.title, label.role, _group_words(label, inside)
            settings = {"holds": printable("; ".join(label.notes))} if label.notes else {}
        else:
            title, role, words = drawn[path].title, drawn[path].role, _words(last, drawn[path].role)
            title = {"⊕": "Add", "⊗": "Multiply"}.get(title, title)
            settings = _settings(model, last)
        inputs = [_source(model, source, path) for source in (group or last).inputs]
        if not group and isinstance(last.leaf, leaves.Add):
            title = "Residual stream" if drawn[path].stream else title
            words = " + ".join(inputs), words[1]
        entries[path] = {
            "title": printable(title),
            "role": role,
            "formula": words[0],
            "sentence": words[1],
            "box": last.path,
            "inputs": inputs,
            "axes": [[axis.name, axis.size] for axis in last.shape],
            "settings": settings,
            "parameters": sum(item.size for box in inside for item in box.parameters().values()),
            "flops": _flops(inside),
        }
    return entries


def _source(model: Architecture, box: str, reader: str) -> str:
    """The shortest name for a value: that of the outermost group that ends in it, short of a repeat."""
    groups = model.graph.groups
    ending = (path for path in groups if groups[path].output == box and not reader.startswith(f"{path}."))
    return min([*(path for path in ending if f"{path}.0" not in groups), box], key=len)


def _settings(model: Architecture, box: Box) -> dict[str, str]:
    if isinstance(box.leaf, leaves.Linear | leaves.Unembed | leaves.Lookup):
        return {"weights": printable(labels.weight_notes(box)[0].replace("weight ", ""))}
    told = ("norm", "width", "bias", "activation", "gate")  # by the title, the formula or the shape
    return {name: value for name, value in facts(model, box.path).items() if name not in told}


def _flops(boxes: list[Box]) -> tuple[int, int, int]:
    """(a, b, c), where n tokens cost a + b n + c n²."""
    none, one, two = (2 * sum(box.multiply_adds(count) for box in boxes) for count in range(3))
    square = (two - 2 * one + none) // 2
    return none, one - none - square, square


def _group_words(label: labels.Label, boxes: list[Box]) -> Words:
    kinds = {type(box.leaf) for box in boxes}
    if label.title == "Transformer block":
        return "", "Attention lets the tokens exchange information, and then each is worked on alone."
    if label.role == "feed-forward" and leaves.Route in kinds:
        return "Σₑ routeₑ · expertₑ(x)", "A router sends each token to a few small networks. The others rest."
    names = [box.leaf.name for box in boxes if not isinstance(box.leaf, leaves.Dropout)]
    formulas = {
        ("up", "act", "down"): "down(act(up(x)))",
        ("gate", "act", "up", "product", "down"): "down(act(gate(x)) ⊙ up(x))",
    }
    formula, sentence = _GROUPS.get(label.role, _GROUPS["plain"])
    return formulas.get(tuple(names), formula), sentence


def _words(box: Box, role: str) -> Words:
    match leaf := box.leaf:
        case leaves.Lookup():
            index = "id" if leaf.source == "tokens" else leaf.source.removesuffix("s")
            offset = f" + {leaf.offset}" if leaf.offset else ""
            return f"table[{index}{offset}]", _LOOKUPS[leaf.source]
        case leaves.Sinusoid():
            return "sin, cos(position / base^(2i/width))", "Fixed waves of many lengths mark each position."
        case leaves.Linear():
            usual = _LINEARS.get(leaf.name, "Each output is a learned weighted sum of the inputs.")
            sentence = {"vocab": _LOGITS, "labels": "Gives each label a score, its logit."}.get(
                leaf.axis, usual
            )
            return "x W" + " + b" * leaf.bias, sentence
        case leaves.Unembed():
            return "x tableᵀ" + " + b" * leaf.bias, _LOGITS
        case leaves.Pick():
            return f"x[{leaf.token}]", f"The {leaf.token} token's vector stands for the whole text."
        case leaves.LayerNorm():
            return (
                "(x − mean) / √(variance + ε) · γ" + " + β" * leaf.bias,
                "Centres each vector and brings it to a standard size, however large it has grown.",
            )
        case leaves.RMSNorm():
            return (
                "x / √(mean(x²) + ε) · γ",
                "Brings each vector to a standard size, however large it has grown.",
            )
        case leaves.Activation():
            return (
                _ACTIVATIONS[leaf.function],
                "Bends each number on its own. Without a bend, the matrices on either side would act as one.",
            )
        case leaves.Scale():
            return f"{labels.number(leaf.factor)} · x", "Multiplies every number by a constant."
        case leaves.Dropout():
            return "x", "In training it zeroes numbers at random. Here it changes nothing."
        case leaves.Add():
            return (
                "a + b",
                "Adds its inputs, number by number, so that what was there is kept beside what is new.",
            )
        case leaves.Multiply():
            return "a ⊙ b", "Multiplies its inputs, number by number: one acts as a gate on the other."
        case leaves.Route():
            formula = f"top {leaf.active} of softmax(x)" + ", rescaled to sum to 1" * leaf.normalize
            return formula, "Keeps each token's best experts, with a weight for each."
        case leaves.Dispatch():
            return (
                "x, for each chosen expert",
                "Hands a copy of each token to each of its experts, heaviest first.",
            )
        case leaves.Combine():
            return "Σₑ routeₑ · outputₑ", "Adds up the chosen experts' outputs, by the router's weights."
    return _attention_words(box, role)


def _attention_words(box: Box, role: str) -> Words:
    match leaf := box.leaf:
        case leaves.SplitHeads():
            formula = f"x[{leaf.start} : {leaf.start + leaf.heads * leaf.size}], in {leaf.heads} parts"
            return formula, _PROJECTED.get(role, "Cuts each token's vector into one part for each head.")
        case leaves.Rope():
            return (
                "rotate(xᵢ, xᵢ₊ₛ) by position · θᵢ",
                "Turns pairs of numbers by an angle set by position, so that scores depend on distance.",
            )
        case leaves.Scores():
            return (
                f"Q Kᵀ · {labels.number(leaf.scale)}",
                "Compares each query with each key. A high score means the key has what the query wants.",
            )
        case leaves.Mask():
            hidden = "key > query" + f" or key ≤ query − {leaf.window}" * bool(leaf.window)
            return f"−∞ where {hidden}", "A token may not look ahead, at the answer that it is to predict."
        case leaves.Softmax():
            return "exp(xᵢ) / Σⱼ exp(xⱼ)", "Turns each query's scores into weights that add up to 1."
        case leaves.Mix():
            return (
                "weights · V",
                "Each token takes a blend of the values, in the shares that its weights give.",
            )
        case leaves.MergeHeads():
            return "[head 0, head 1, …]", "Lays the heads' results end to end, as one vector for each token."
    return "", ""
