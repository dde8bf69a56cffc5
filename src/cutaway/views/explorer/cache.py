"""The figures of the KV cache view, counted as `cutaway.cost` counts them."""

from collections import Counter
from typing import Any

from cutaway.architecture import counting
from cutaway.architecture.architecture import Architecture
from cutaway.architecture.cache import LayerCache
from cutaway.architecture.shapes import has_heads, volume
from cutaway.checkpoints.checkpoint import Checkpoint
from cutaway.io.units import counted, spell_bytes
from cutaway.tasks.paths import head_outputs


def cache_figures(checkpoint: Checkpoint, lengths: range, source: int) -> dict[str, Any] | None:
    """Returns the cache's size and the FLOPs at each step, or None for a model that does not generate.

    `lengths` holds how many tokens have been read after each step. The first step reads the whole prompt.
    """
    model, config = checkpoint.architecture, checkpoint.config
    if model.head != "next-token" or not model.cache or not head_outputs(model):
        return None
    stated = config.get("dtype") or config.get("torch_dtype")
    stored, width = (stated, 2) if stated in ("float16", "bfloat16") else ("float32", 4)
    afresh = [counting.flops(model, length, source=source) for length in lengths]
    return {
        "type": stored,
        "bytes": [model.cache_bytes(length, source) // 4 * width for length in lengths],
        "flops": [afresh[0], *(counting.decode_flops(model, length - 1, source) for length in lengths[1:])],
        "uncachedFlops": afresh,
        "notes": _notes(model, width, source),
    }


def _notes(model: Architecture, width: int, source: int) -> list[str]:
    """Returns a sentence for each kind of layer, with the sum that gives its size."""
    by_token = (layer for layer in model.cache if layer.kind in ("growing", "windowed"))
    kinds = Counter((layer.window, layer.width, _terms(layer)) for layer in by_token)
    notes = []
    for (window, numbers, terms), count in kinds.items():
        limit = f", for at most {counted(window, 'token')}" if window else ""
        size = spell_bytes(count * numbers * width)
        notes.append(f"Per token{limit}: {counted(count, 'layer')} × {terms} × {width} bytes = {size}.")
    if states := sum(layer.width for layer in model.cache if layer.kind == "state"):
        notes.append(f"The states take {spell_bytes(states * width)}, however long the text is.")
    if source:
        size = spell_bytes(model.cache_bytes(0, source) // 4 * width)
        notes.append(f"The source takes {size}, for {counted(source, 'token')}.")
    return notes


def _terms(layer: LayerCache) -> str:
    """Spells out how many numbers a layer keeps for each token."""
    first, *others = layer.shapes
    if has_heads(first) and others == [first]:
        return f"2 × {counted(first[0].size or 0, 'KV head')} × {first[-1].size}"
    return f"({' + '.join(str(volume(shape, 1)) for shape in layer.shapes)})" if others else str(layer.width)
