"""Measures a tree without expanding its Repeats, so that one past the limits is refused cheaply."""

from typing import NamedTuple

from cutaway.architecture import leaves
from cutaway.architecture.containers import Cycle, Pattern, Repeat
from cutaway.architecture.fields import check_fields
from cutaway.architecture.node import Node
from cutaway.errors import CutawayError, quoted
from cutaway.io.limits import MAX_DEPTH, MAX_LAYERS, MAX_NODES

# Nodes that a user's tree may not hold: base classes, and the leaves that only an Attention or a Mixture can
# create.
_NOT_ALONE = {
    *(Node, Pattern, leaves.Leaf, leaves.Norm, leaves.Join, leaves.Stage),
    *(leaves.Scores, leaves.Mix, leaves.AppendKey, leaves.Dispatch, leaves.Combine),
}


class _Extent(NamedTuple):
    depth: int
    nodes: int
    layers: int  # copies of the innermost Repeats


def check_tree(root: Node) -> None:
    """Refuses a tree that is too large or too deep, or in which any node has a bad field."""
    extent = _measure(root, 1, {})
    if extent.layers > MAX_LAYERS:
        raise CutawayError(f"A model can have at most {MAX_LAYERS:,} layers, not {extent.layers:,}.")
    if extent.nodes > MAX_NODES:
        raise CutawayError(f"A model can have at most {MAX_NODES:,} nodes, not {extent.nodes:,}.")


def _measure(node: Node, level: int, known: dict[int, _Extent]) -> _Extent:
    """Measures the tree under a node.

    `known` caches the results by object identity, since one node may appear at any number of places.
    """
    if id(node) not in known and level <= MAX_DEPTH:
        if not isinstance(node, Node) or type(node) in _NOT_ALONE:
            raise CutawayError(
                f"{quoted(node)} is not a node that a model can hold. Use those of cutaway.nodes."
            )
        check_fields(node, f"{type(node).__name__}.")
        parts = [_measure(child, level + 1, known) for child in node.children()]
        depth = 1 + max((part.depth for part in parts), default=0)
        nodes, layers = sum(part.nodes for part in parts), sum(part.layers for part in parts)
        if isinstance(node, Repeat | Cycle):
            nodes, layers = node.count * nodes, node.count * max(1, layers)
        known[id(node)] = _Extent(depth, 1 + nodes, layers)
    if level > MAX_DEPTH or level - 1 + known[id(node)].depth > MAX_DEPTH:
        raise CutawayError(
            f"A model's nodes can be nested at most {MAX_DEPTH} deep. "
            "Put steps side by side in one Chain, or use a Repeat."
        )
    return known[id(node)]
