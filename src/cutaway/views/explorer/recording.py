"""Records one run of a model as the JSON that the viewer shows."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cutaway.analysis.contributions import each_position
from cutaway.analysis.lens import lens
from cutaway.analysis.tokens import mask_positions
from cutaway.architecture import leaves
from cutaway.architecture.architecture import Architecture
from cutaway.architecture.graph import AttentionSite
from cutaway.architecture.shapes import SOURCE, TOKENS
from cutaway.backends.protocol import Span
from cutaway.errors import CutawayError
from cutaway.tasks.generation.generate import Generation
from cutaway.tasks.generation.scheduler import complete
from cutaway.tasks.paths import Place, head_count, places
from cutaway.tasks.runner import Runner
from cutaway.views.explorer.budget import Plan, encoder_layers, has_vocab_axis, layer_numbers, layer_of
from cutaway.views.explorer.diagrams import diagrams
from cutaway.views.explorer.inspector import inspector_entries
from cutaway.views.explorer.predictions import predictions, ranked, rounded
from cutaway.views.explorer.tensors import packed
from cutaway.views.text_layout import short_names


def writes_target(model: Architecture) -> bool:
    """Whether a model is an encoder-decoder that can generate. BART's classifier, for one, cannot."""
    return model.has_encoder and model.head == "next-token" and model.causal


def finished(runner: Runner, generation: Generation) -> tuple[Span, list[int]]:
    """Runs a generation. Returns one span that repeats all of its steps, and the new tokens."""
    prompt = list(generation.window)
    generated = next(complete(runner, [generation])).token_ids
    return Span([*prompt, *generated[:-1]], edits=generation.edits, source=generation.source), generated


def record(
    runner: Runner, span: Span, plan: Plan, edits: Sequence[str] = (), generated: Sequence[int] = ()
) -> dict[str, Any]:
    """Runs a span, and returns the recording.

    `edits` holds the names of the span's edits, as the user wrote them. If tokens were `generated`, the span
    must end with all of them but the last.
    """
    model, layers = runner.architecture, runner.architecture.graph.blocks
    wide = [path for path in model.graph.boxes if has_vocab_axis(model, path)]
    sublayers = _sublayers(model, layers)
    source = list(span.source or ())
    has_head = model.head != "none"
    (values,) = runner.backend.run(
        [span], [*dict.fromkeys(plan.paths + wide + sublayers + ["head"] * has_head)]
    )
    ids, edited = [*span.ids, *generated[-1:]], places(model, edits)
    with np.errstate(all="ignore"):  # a damaged model's values are shown as they are
        recording: dict[str, Any] = {
            "name": short_names([model.name])[0],
            "parameters": model.parameter_count,
            "head": model.head,
            "vocab": model.vocab,
            "cachedPerToken": model.cached_per_token if model.head == "next-token" else 0,
            "hidden": model.hidden_path,
            "layers": layers,
            "encoderLayers": encoder_layers(model),
            "keptLayers": [
                index for index, number in enumerate(layer_numbers(model)) if number in plan.layers
            ],
            "sourceCacheBytes": model.cache_bytes(0, len(source)),
            "sites": [_site(model, site, edited) for site in model.graph.attention],
            "routes": [path for path, box in model.graph.boxes.items() if isinstance(box.leaf, leaves.Route)],
            "boxes": {
                path: entry | {"layer": layer_of(layers, path)}
                for path, entry in inspector_entries(model, len(source)).items()
            },
            "diagrams": diagrams(model),
            "ids": ids,
            "sourceIds": source,
            "prompt": len(ids) - len(generated),
            "masks": mask_positions(runner, span),
            "edits": list(edits),
            "editedBoxes": list(span.edits or ()),
            "ranked": {path: ranked(values[path]) for path in wide},
            "lengths": {path: rounded(np.linalg.norm(values[path], axis=-1), 3) for path in sublayers},
            "predictions": None,
        } | packed(model, values, plan.paths)
        if has_head:
            unedited = runner.backend.run([replace(span, edits={})], ["head"])[0]["head"] if edits else None
            following = ids[1:] if model.head == "next-token" else []
            recording["predictions"] = predictions(model, values["head"], unedited, following)
        recording |= {"lens": _lens(runner, span), "contributions": _contributions(runner, span)}
    return recording | {"names": {token: runner.token_name(token) for token in _mentioned(recording)}}


def _sublayers(model: Architecture, layers: list[str]) -> list[str]:
    """Returns the groups directly inside a layer that give a vector for each token."""
    return [
        path
        for path in model.paths
        if path in model.graph.groups
        and path.rpartition(".")[0] in layers
        and model.graph.box(path).shape[:-1] in ((TOKENS,), (SOURCE,))
    ]


def _site(model: Architecture, site: AttentionSite, edited: list[Place]) -> dict[str, Any]:
    (adjusted,) = model.graph.boxes[site.mask or site.weights].inputs
    (heads, _, size), (kv_heads, *_) = (model.graph.boxes[path].shape for path in (site.query, site.key))
    scope, count = site.output.rpartition(".")[0], heads.size or 0
    # An edit of a KV head reaches every query head that reads it.
    reached = {
        head
        for one in edited
        if one.head is not None and one.path.startswith(f"{scope}.")
        for head in range(count)
        if head * head_count(model.graph.box(one.path).shape) // count == one.head
    }
    return {
        "scope": scope,
        "cross": site.cross,
        "onSource": model.graph.boxes[site.output].on_source,
        "edited": sorted(reached),
        "query": site.query,
        "key": site.key,
        "value": site.value,
        "scores": site.scores,
        "adjusted": None if adjusted == site.scores else adjusted,  # after any stages before the mask
        "masked": site.mask,
        "weights": site.weights,
        "mix": site.output,
        "window": site.cache and site.cache.window,
        "heads": heads.size,
        "kvHeads": kv_heads.size,
        "size": size.size,
    }


def _lens(runner: Runner, span: Span) -> dict[str, Any] | None:
    try:
        seen = lens(runner, span)
    except CutawayError:  # it needs a head that predicts tokens
        return None
    return {
        "layers": seen.paths,
        "ids": seen.token_ids.tolist(),
        "probabilities": rounded(seen.probabilities, 5),
        "targets": seen.target_ids.tolist(),
        "targetProbabilities": rounded(seen.target_probabilities, 5),
        "targetRanks": seen.target_ranks.tolist(),
    }


def _contributions(runner: Runner, span: Span) -> dict[str, Any] | None:
    try:
        found = each_position(runner, span)
    except CutawayError:  # this model's logits are not a sum of direct contributions
        return None
    return {
        "targets": [one.token_id for one in found],
        "totals": rounded([one.total for one in found], 3),
        "parts": {part: rounded([one.parts[part] for one in found], 3) for part in found[0].parts},
        "heads": {part: rounded([one.heads[part] for one in found], 3) for part in found[0].heads},
    }


def _mentioned(recording: dict[str, Any]) -> set[int]:
    """Returns the id of every token whose text the page needs."""
    ids = {*recording["ids"], *recording["sourceIds"]}
    ids.update(token for rows in recording["ranked"].values() for row in rows for token in row["ids"])
    if recording["ranked"]:
        rows = recording["predictions"]["rows"]
        ids.update(token for row in rows for token in row["ids"])
        ids.update(row["unedited"]["best"] for row in rows if "unedited" in row)
    if recording["lens"]:
        ids.update(np.unique(recording["lens"]["ids"]).tolist())
    return ids.union(*(recording[part]["targets"] for part in ("lens", "contributions") if recording[part]))
