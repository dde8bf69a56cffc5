"""Measures how large each input of a model's matrices usually is, for quantising. It needs no data.

A model that generates is measured on text that it writes itself, and any other on random tokens.
"""

from collections.abc import Collection

import numpy as np

from cutaway.architecture.architecture import Architecture
from cutaway.backends.protocol import Backend, Floats, Span

# Each sequence's first token counts too, since many models give it a few huge activations.
_SEQUENCES, _TOKENS = 16, 32


def mean_squares(backend: Backend, model: Architecture, paths: Collection[str]) -> dict[str, Floats]:
    """Returns the mean square of each input of the boxes at `paths`."""
    graph, random = model.graph, np.random.default_rng(0)
    inputs = list(dict.fromkeys(graph.boxes[path].inputs[0] for path in paths))
    sums: dict[str, Floats] = {}

    def run(spans: list[Span], wanted: list[str], *more: str) -> list[dict[str, Floats]]:
        results = backend.run(spans, [*wanted, *more])
        for path in wanted:
            rows = np.concatenate([values[path].reshape(-1, values[path].shape[-1]) for values in results])
            sums[path] = sums.get(path, 0) + np.square(rows).mean(0)
        return results

    length = min(_TOKENS, model.context)
    texts = random.integers(model.vocab, size=(_SEQUENCES, length)).tolist()
    if model.causal and model.head == "next-token" and model.head_is_per_token:
        sources = texts if model.has_encoder else [None] * _SEQUENCES
        spans = [
            Span(text[:1], cache=backend.new_cache(length), source=source, whole_length=length)
            for text, source in zip(texts, sources, strict=True)
        ]
        for step in range(length):
            wanted = [path for path in inputs if not (step and graph.boxes[path].on_source)]
            logits = np.concatenate([values["head"] for values in run(spans, wanted, "head")])
            tokens = (logits + random.gumbel(size=logits.shape)).argmax(1).tolist()
            spans = [Span([token], cache=span.cache) for token, span in zip(tokens, spans, strict=True)]
    else:
        for text in texts:
            run([Span(text, source=text if model.has_encoder else None)], inputs)
    return {path: sums[graph.boxes[path].inputs[0]] for path in paths}
