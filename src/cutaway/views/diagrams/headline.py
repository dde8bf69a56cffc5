"""The figures under a picture's title: the model's size, its work and its KV cache."""

from pathlib import Path

from cutaway.analysis.cost import Cost, checked_length, count
from cutaway.architecture.architecture import Architecture
from cutaway.checkpoints.hub import Repository
from cutaway.checkpoints.multimodal import is_multimodal
from cutaway.checkpoints.source import Source
from cutaway.io.files import read_json
from cutaway.io.units import spell_bytes, spell_count, spell_flops, unbroken


def headline(source: Source, tokens: int | None, source_tokens: int | None) -> list[str]:
    """Returns the model's parameters, its FLOPs, and its cache if it has one."""
    model = source.architecture
    cost = count(source, 1, checked_length(model, tokens), source_tokens)
    size = unbroken(f"{spell_count(cost.parameters)} parameters")
    size += unbroken(" in the text model") * _is_part_of_more(source)
    if cost.active_parameters != cost.parameters:
        size += unbroken(f", {spell_count(cost.active_parameters)} active")
    work = f"{spell_flops(cost.prefill_flops / cost.tokens)} a token at {cost.tokens:,} tokens"
    if model.has_encoder:
        lengths = f"{cost.source_tokens:,} source and {cost.tokens:,} target tokens"
        work = f"{spell_flops(cost.prefill_flops)} for {lengths}"
    return [size, unbroken(work), *([_cache(model, cost)] if model.cache else [])]


def _is_part_of_more(source: Source) -> bool:
    """Whether the model was read from a multimodal config, of which it is the text model alone."""
    if source.preset:
        return False
    path = source.location.config() if isinstance(source.location, Repository) else source.location
    return is_multimodal(read_json(path) if isinstance(path, Path) else source.config or {})


def _cache(model: Architecture, cost: Cost) -> str:
    """Says what each token adds to the cache, where windows stop that, and what does not grow at all."""
    width = 4 * cost.kv_cache_bytes // (cost.kv_cache_bytes_by_precision["float32"] or 1)  # of one number
    growing = [layer for layer in model.cache if layer.kind in ("growing", "windowed")]
    token = "a target token" if model.has_encoder else "a token"
    clauses = [f"{spell_bytes(width * model.cached_per_token)} of KV cache {token}"] if growing else []
    for window in sorted({layer.window for layer in growing if layer.window}):
        rest = width * sum(layer.width for layer in growing if not layer.window or layer.window > window)
        if window < model.context:
            clauses.append(
                f"{spell_bytes(rest)} past {window:,} tokens" if rest else f"up to {window:,} tokens"
            )
    for kind, words in (("read-only", "a source token"), ("state", "of fixed state")):
        if numbers := sum(layer.width for layer in model.cache if layer.kind == kind):
            clauses.append(f"{spell_bytes(width * numbers)} {words}")
    return ", ".join(map(unbroken, clauses)) + f" ({cost.stored_as})"
