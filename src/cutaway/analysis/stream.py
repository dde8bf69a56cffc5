"""Finds the residual stream in a model's graph: the output of each layer, and where the stream ends."""

from collections import Counter

from cutaway.architecture.architecture import Architecture
from cutaway.architecture.graph import Graph
from cutaway.architecture.leaves import Add, Norm
from cutaway.backends.protocol import Span
from cutaway.backends.step import between
from cutaway.errors import CutawayError


def end(architecture: Architecture, encoder: bool = False) -> str:
    """Returns the path of the box that holds the last layer's output, before any final norm.

    In an encoder-decoder that is the decoder's last layer, or with `encoder` the encoder's.
    """
    graph = architecture.graph
    adds = [path for path, box in graph.boxes.items() if isinstance(box.leaf, Add)]
    # A norm at the end of a group that holds an addition belongs to a post-norm block. It is not a final
    # norm, so the walk below must stop there.
    closing = {
        group.output
        for path, group in graph.groups.items()
        if group.role != "encoder" and (not group.inputs or any(add.startswith(f"{path}.") for add in adds))
    }
    box = graph.box("encoder" if encoder else architecture.hidden_path)
    while len(box.inputs) == 1 and box.path not in closing and graph.boxes[box.inputs[0]].shape == box.shape:
        box = graph.boxes[box.inputs[0]]
    return box.path


def layers(architecture: Architecture, encoder: bool = False) -> list[str]:
    """Returns the paths at which the stream can be read between layers, such as embed and each block.

    They are the innermost groups whose outputs no connection bypasses.
    """
    graph, last = architecture.graph, end(architecture, encoder)
    passed = bottlenecks(graph, last)
    groups = {path: group.output for path, group in graph.groups.items() if group.output in passed}
    inner = {
        output: path
        for path, output in groups.items()
        if not any(other.startswith(f"{path}.") for other in groups)
    }
    if len(inner) < 2:  # a tree with no groups has only its boxes to show
        return passed
    return [inner.get(path, path) for path in passed if path in inner or path == last]


def bottlenecks(graph: Graph, last: str) -> list[str]:
    """Returns the boxes up to `last` that no connection bypasses, and that are as wide as `last`.

    Cross-attention's keys and values are no bypass, since they do not come from the decoder's stream.
    """
    found, awaited, side = [], {last}, graph.boxes[last].on_source
    for box in reversed(graph.boxes.values()):
        if box.path in awaited:
            if len(awaited) == 1 and box.shape[-1].size == graph.boxes[last].shape[-1].size:
                found.append(box.path)
            # A box with no inputs reads the model's input ids, for which "" stands.
            inputs = {path for path in box.inputs if graph.boxes[path].on_source == side}
            awaited = awaited - {box.path} | (inputs or {""})
    return found[::-1]


def norms_after(graph: Graph) -> dict[str, str]:
    """Returns the path of the norm after each sublayer that has one. Its output is what the sublayer adds."""
    readers = Counter(path for box in graph.boxes.values() for path in box.inputs)
    # A group is listed after those inside it, so of several that end in one box the outermost stays.
    sublayers = {
        group.output: path
        for path, group in graph.groups.items()
        if group.role in ("attention", "feed-forward") and readers[group.output] == 1
    }
    norms = (box for box in graph.boxes.values() if isinstance(box.leaf, Norm))
    return {sublayers[box.inputs[0]]: box.path for box in norms if box.inputs[0] in sublayers}


def check_readout(architecture: Architecture, span: Span, task: str) -> None:
    """Raises unless the final norm and the head are unedited, and work on each token separately."""
    if not architecture.head_is_per_token:
        raise CutawayError(
            f"{architecture.name} cannot {task}: its head mixes tokens or reads earlier boxes."
        )
    for box in between(architecture.graph, end(architecture), architecture.graph.box("head").path):
        if box.path in span.edits:
            raise CutawayError(
                f"To {task}, the final norm and the head must be as they are, but {box.path} is edited. "
                "Edit an earlier box."
            )
