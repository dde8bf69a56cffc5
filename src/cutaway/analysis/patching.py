"""Activation patching: replaces one value at a time with its value from another prompt's run."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal, get_args

import numpy as np

from cutaway.analysis import stream
from cutaway.analysis.results import ShownAsHeatMap
from cutaway.analysis.tokens import Token, one_position, source_paths, source_tokens, token_id
from cutaway.architecture.architecture import Architecture
from cutaway.architecture.shapes import spell_shape, token_axis
from cutaway.backends.protocol import Floats, Ids, Span
from cutaway.errors import CutawayError, check_choice
from cutaway.tasks.paths import Patterns, head_count, head_outputs, places
from cutaway.tasks.runner import Runner, log_softmax

Over = Literal["layers", "positions", "heads"]


@dataclass(frozen=True, eq=False, repr=False)
class Patching(ShownAsHeatMap):
    """The score after each patch of a sweep. `Model.patch` makes it.

    A score is the logit of `token` minus that of `against`. With no `against`, it is the log-probability.

    Attributes:
        over: What was swept: "positions", "heads" or "layers".
        paths: The paths that were patched.
        tokens: The tokens of the text that is patched. In an encoder-decoder, they are the target's.
        position: Where the score is read.
        token: The token that is scored.
        against: The token whose logit is subtracted, if there is one.
        baseline: The text's own score, with no patch.
        source: The score of the prompt that the values come from.
        scores: The score after each patch: paths × positions, paths × heads, or one for each path.
            Where its rows differ in length, the shorter ones end in NaN.
        recovered: The same scores, on a scale from the baseline at 0 to the source at 1.
        source_tokens: The tokens that an encoder-decoder's encoder reads in the run that is patched, or None.
        source_paths: Those of `paths` whose positions are `source_tokens`, or None.
    """

    over: str
    paths: list[str]
    tokens: list[str]
    position: int
    token: str
    against: str | None
    baseline: float
    source: float
    scores: Floats
    recovered: Floats
    source_tokens: list[str] | None = None
    source_paths: list[str] | None = None


def patch(
    runner: Runner,
    span: Span,
    source: Span,
    over: str = "positions",
    paths: Patterns | None = None,
    token: Token | None = None,
    against: Token | None = None,
    position: int | None = None,
    progress: Callable[[int, float | None], None] | None = None,
) -> Patching:
    architecture = runner.architecture
    runner.require_head("be patched", "next-token", "masked")
    check_choice("over", over, get_args(Over))
    length, donor_length = (len(one.source or one.ids) for one in (span, source))
    if length != donor_length:
        raise CutawayError(
            f"The text has {length:,} tokens, but the source has {donor_length:,}. "
            "Patching goes position by position, so give two of one length."
        )
    swept, row = _swept(architecture, over, paths), one_position(runner, span, position)
    span = replace(span, rows=[row])
    (own,) = runner.values([span], "head")
    (other,) = runner.values([replace(source, rows=[row])], "head")
    if np.array_equal(own, other):
        raise CutawayError(
            f"The text and the source give the same logits at position {row}, so no patch can matter. "
            "Give a source that differs."
        )
    chosen = int(other.argmax()) if token is None else token_id(runner, token)
    rival = None if against is None else token_id(runner, against)
    if token is None and against is None and own.argmax() != chosen:
        rival = int(own.argmax())
    if rival == chosen:
        raise CutawayError(f"token and against are both {runner.token_name(chosen)!r}. Give two that differ.")

    def score(logits: Floats) -> float:
        return float(
            log_softmax(logits[0])[chosen] if rival is None else logits[0, chosen] - logits[0, rival]
        )

    (donor,) = runner.backend.run([source], swept)
    parts = {path: _parts(architecture, over, path, donor[path]) for path in swept}
    cells = [(line, column) for line, path in enumerate(swept) for column in range(len(parts[path]))]
    patched = (
        replace(span, edits={architecture.graph.box(path).path: partial(_swapped, donor[path], index)})
        for path in swept
        for index in parts[path]
    )
    scores = np.full((len(swept), max(map(len, parts.values()))), np.nan, np.float32)
    for done, logits in enumerate(runner.values(patched, "head")):
        scores[cells[done]] = score(logits)
        if progress:
            progress(done + 1, (done + 1) / len(cells))
    scores = scores[:, 0] if over == "layers" else scores
    return Patching(
        over,
        swept,
        list(map(runner.token_name, span.ids)),
        row,
        runner.token_name(chosen),
        None if rival is None else runner.token_name(rival),
        score(own),
        score(other),
        scores,
        (scores - score(own)) / (score(other) - score(own) or np.nan),
        source_tokens(runner, span),
        source_paths(runner, swept),
    )


_Index = tuple[slice | int, ...]


def _parts(architecture: Architecture, over: str, path: str, value: Floats) -> list[_Index]:
    """Returns an index for each part of a value that is patched. Each part gets a run of its own."""
    shape = architecture.graph.box(path).shape
    if over == "heads":
        return [(head,) for head in range(head_count(shape))]
    if over == "positions" and (axis := token_axis(shape)) is not None:
        return [(*[slice(None)] * axis, position) for position in range(value.shape[axis])]
    return [()]


def _swapped(donor: Floats, index: _Index, value: Floats, positions: Ids) -> Floats:
    value = value.copy()
    value[index] = donor[index]
    return value


def _swept(architecture: Architecture, over: str, patterns: Patterns | None) -> list[str]:
    graph = architecture.graph
    if patterns is None:
        stacks = [stream.layers(architecture, encoder=True)] if architecture.has_encoder else []
        stacks.append(stream.layers(architecture))
        layers = [path for stack in stacks for path in stack]
        blocks = {path for stack in stacks for path in stack[1:]}
        # Patching a block's whole output would always give the source's score, so a sweep over layers patches
        # each sublayer's output instead.
        sublayers = [path for path in graph.groups if path.rpartition(".")[0] in blocks]
        heads = head_outputs(architecture)
        paths = {"heads": heads, "positions": layers, "layers": sublayers or layers}[over]
    else:
        found = places(architecture, patterns)
        for one in found:
            shape = graph.box(one.path).shape
            if one.head is not None:
                raise CutawayError(f'A sweep takes whole boxes, not {one}. For heads, pass over="heads".')
            if (over == "heads" and not head_count(shape)) or (
                over == "positions" and token_axis(shape) is None
            ):
                raise CutawayError(
                    f"{one} has no {over}: its shape is {spell_shape(shape)}. Name another path."
                )
        paths = sorted({one.path for one in found}, key=architecture.paths.index)
    if not paths:
        raise CutawayError("There is nothing to patch. Name at least one path.")
    return paths
