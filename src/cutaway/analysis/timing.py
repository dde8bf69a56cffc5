"""Runs a model and times its boxes, for `cost` with `measure`."""

from collections import defaultdict
from dataclasses import replace

from cutaway.architecture.graph import with_wildcards
from cutaway.backends.memory import check_creation, check_download
from cutaway.backends.protocol import Backend, Span
from cutaway.backends.settings import Settings, make_backend
from cutaway.checkpoints.checkpoint import Checkpoint, open_checkpoint
from cutaway.checkpoints.source import Source
from cutaway.checkpoints.weights import fresh_weights

Seconds = dict[str, float]  # by box


def time_boxes(
    source: Source, tokens: int, source_tokens: int, settings: Settings, runs: int
) -> tuple[Seconds, Seconds, bool]:
    """Returns the seconds of a prefill and of a decode step, and whether trained weights were used."""
    model, trained = source.architecture, source.location is not None and not source.changed
    if trained:
        check_download(source, settings)
        checkpoint = open_checkpoint(source)
    else:
        check_creation(model, settings, random=True)
        checkpoint = Checkpoint(model, fresh_weights(model, 0), None)
    backend, output = make_backend(checkpoint, settings), model.paths[-1]
    ids = [index * 7919 % model.vocab for index in range(max(tokens, source_tokens))]
    whole = Span(ids[:tokens], source=ids[:source_tokens] if model.has_encoder else None)
    step, past = replace(whole, ids=ids[:1]), min(tokens, model.context - 1)
    decode = _fastest(backend, output, step, past, runs) if model.causal else {}
    return _fastest(backend, output, whole, 0, runs), decode, trained


def _fastest(backend: Backend, output: str, span: Span, past: int, count: int) -> Seconds:
    """Returns each box's best time over `count` runs. The first is slow, since it loads the weights."""
    cache = backend.new_cache(past + len(span.ids)) if past else None
    if cache:
        backend.run([replace(span, ids=[0] * past, cache=cache, rows=[])], [])
    copies = (cache and cache.copy(past, past + len(span.ids)) for _ in range(count))
    runs = [backend.profile(replace(span, cache=copy), [output]) for copy in copies]
    folded: dict[str, float] = defaultdict(float)
    for paths in runs[0]:
        folded[_name(paths)] += min(run[paths] for run in runs)
    return dict(folded)


def _name(paths: tuple[str, ...]) -> str:
    """Names some fused boxes, by the first one's whole path and the last name of each of the others."""
    return " + ".join([with_wildcards(paths[0]), *(path.rpartition(".")[2] for path in paths[1:])])
