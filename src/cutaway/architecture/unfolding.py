"""Unfolds a tree of nodes into a flat graph of boxes, and checks their shapes.

This is where the meaning of each container is defined.
"""

from itertools import islice
from typing import NamedTuple

from cutaway.architecture.cache import LayerCache
from cutaway.architecture.containers import Attention, Branch, Chain, Mixture, Named, Pattern
from cutaway.architecture.graph import AttentionSite, Box, Experts, Graph, Group, join
from cutaway.architecture.leaves import (
    Combine,
    Dispatch,
    Leaf,
    Linear,
    Lookup,
    Mask,
    Mix,
    Route,
    Scores,
    Softmax,
    Unembed,
)
from cutaway.architecture.node import Node, Role
from cutaway.architecture.shapes import spell_shape, volume
from cutaway.architecture.tree_limits import check_tree
from cutaway.errors import CutawayError, quoted
from cutaway.io.limits import MAX_EXPERTS, MAX_PATH, MAX_TOTAL_EXPERTS

Paths = tuple[str, ...]


def unfold(root: Node) -> Graph:
    """Returns a tree's graph. Raises if its shapes do not fit, or if two of its nodes share a path."""
    check_tree(root)
    unfolding = _Unfolding()
    outputs = unfolding.visit(root, _Scope(), ())
    if len(outputs) != 1:
        raise CutawayError(f"A model must end in one value, but this one ends in {len(outputs)}.")
    return unfolding.graph


class _Scope(NamedTuple):
    """What a node inherits from the containers around it."""

    path: str = ""
    roles: tuple[Role, ...] = ()
    experts: Experts | None = None

    def __str__(self) -> str:
        return self.path or "the model"

    def with_role(self, role: Role) -> "_Scope":
        return self if role == "plain" else _Scope(self.path, (*self.roles, role), self.experts)


class _Unfolding:
    def __init__(self) -> None:
        self.graph = Graph(members={"": []})
        self.taken: set[str] = set()
        self.total_experts = 0

    def visit(self, node: Node, scope: _Scope, inputs: Paths) -> Paths:
        """Adds a node's boxes, and returns the paths of the boxes that hold its outputs."""
        match node:
            case Leaf():
                return (self.leaf(node, scope, inputs),)
            case Chain(steps):
                for step in steps:
                    inputs = self.visit(step, scope, inputs)
                return inputs
            case Branch(arms):
                return tuple(path for arm in arms for path in self.visit(arm, scope, inputs))
            case Named():
                return (self.group(node, scope, inputs),)
            case Mixture():
                return (self.mixture(node, scope, inputs),)
            case Attention():
                return (self.attention(node, scope, inputs),)
            case Pattern():
                return self.visit(node.wiring(), scope, inputs)
        raise CutawayError(f"{quoted(node)} is not a node that a model can hold.")

    def single(self, node: Node, scope: _Scope, inputs: Paths) -> str:
        """Visits a node that must give exactly one value, and returns the path of that value."""
        outputs = self.visit(node, scope, inputs)
        if len(outputs) != 1:
            raise CutawayError(f"A part of {scope} gives {len(outputs)} values, not one.")
        return outputs[0]

    def group(self, node: Named, scope: _Scope, inputs: Paths) -> str:
        path = self.claim(scope, node.name)
        self.graph.members[path] = []
        # Only a group at the top can be the model's head. Deeper down, the word means an attention head.
        role = "plain" if node.role == "head" and scope.path else node.role
        output = self.single(node.body, _Scope(path, scope.roles, scope.experts).with_role(role), inputs)
        self.graph.groups[path] = Group(role, node.body, inputs, output)
        return output

    def claim(self, scope: _Scope, name: str) -> str:
        """Reserves and returns the path of a new box or group. Raises if it is invalid or already taken."""
        if not name or "." in name:
            raise CutawayError(f"A node's name must not be empty or hold a dot, as {quoted(name)} does.")
        if name.encode(errors="ignore").decode() != name:
            raise CutawayError(f"A node's name must be valid Unicode, which {quoted(name)} is not.")
        path = join(scope.path, name)
        if len(path) > MAX_PATH:
            raise CutawayError(f"A path can have at most {MAX_PATH:,} characters, not {len(path):,}.")
        if path in self.taken:
            raise CutawayError(f"Two nodes have the path {path}. Give one of them another name.")
        self.taken.add(path)
        self.graph.members[scope.path].append(path)
        return path

    def leaf(self, leaf: Leaf, scope: _Scope, inputs: Paths) -> str:
        path = self.claim(scope, leaf.name)
        fits = len(inputs) >= 2 if leaf.arity is None else len(inputs) == leaf.arity
        if not fits:
            wanted = "2 or more" if leaf.arity is None else leaf.arity
            raise CutawayError(f"{path} takes {wanted} values, but gets {len(inputs)}.")
        shapes = [self.graph.boxes[source].shape for source in inputs]
        try:
            shape = leaf.shape(*shapes)
        except CutawayError as error:
            raise CutawayError(f"{path} {error}.") from None
        if scope.experts and leaf.parameters() and not isinstance(leaf, Linear):
            raise CutawayError(f"{path} is inside an expert, where only a Linear can have parameters.")
        if isinstance(leaf, Unembed):
            self.check_tie(path, leaf, scope)
        roles = scope.with_role("head").roles if path == "head" else scope.roles  # a head of one box
        self.graph.boxes[path] = Box(
            path, leaf, inputs, shape, leaf.summed_axis(*shapes), roles, scope.experts
        )
        return path

    def check_tie(self, path: str, leaf: Unembed, scope: _Scope) -> None:
        table = self.graph.box(leaf.table).leaf
        fits = isinstance(table, Lookup) and (table.rows, table.width) == (leaf.vocab, leaf.width)
        if not fits or leaf.table in self.graph.groups or scope.experts:
            raise CutawayError(
                f"{path} is tied to {leaf.table}, which must be a Lookup of {leaf.vocab} × {leaf.width}."
            )

    def attention(self, node: Attention, scope: _Scope, inputs: Paths) -> str:
        boxes, own = self.graph.boxes, scope.with_role("attention")
        query = self.single(node.query, own.with_role("query"), inputs)
        key = self.single(node.key, own.with_role("key"), inputs)
        count = len(boxes)
        last = self.single(Chain(Scores("scores", node.scale), node.stages), own, (query, key))
        inside = list(islice(reversed(boxes.values()), len(boxes) - count))[::-1]  # those just added
        value = self.single(node.value, own.with_role("value"), inputs)
        output = self.leaf(Mix("mix"), own, (last, value))
        if boxes[key].shape != boxes[value].shape:
            raise CutawayError(f"The keys and values of {scope} must have the same shape.")
        mask, softmax = _mask_and_softmax(inside, scope)
        cache = None
        if mask and isinstance(mask.leaf, Mask):
            window = mask.leaf.window
            cache = LayerCache("windowed" if window else "growing", (key, value), boxes[key].shape, window)
        paths = tuple(box.path for box in inside)
        self.graph.attention.append(
            AttentionSite(query, key, value, paths, mask.path if mask else None, softmax.path, output, cache)
        )
        return output

    def mixture(self, node: Mixture, scope: _Scope, inputs: Paths) -> str:
        route = self.graph.boxes[self.single(node.router, scope.with_role("routing"), inputs)]
        if not isinstance(route.leaf, Route):
            raise CutawayError(f"The router of {scope} must end in a Route, not in {route.path}.")
        dispatch = self.leaf(Dispatch("dispatch", route.leaf.active), scope, (*inputs, route.path))
        experts = Experts(volume(route.shape[-1:], 1), route.leaf.active, dispatch)
        self.total_experts += experts.count
        if experts.count > MAX_EXPERTS or self.total_experts > MAX_TOTAL_EXPERTS:
            raise CutawayError(
                f"A model can have at most {MAX_EXPERTS:,} experts in a mixture and {MAX_TOTAL_EXPERTS:,} in "
                f"all, but {route.path} has {experts.count:,}, which makes {self.total_experts:,}."
            )
        output = self.single(
            node.expert, _Scope(scope.path, scope.roles, experts).with_role("feed-forward"), (dispatch,)
        )
        return self.leaf(Combine("combine"), scope, (output, route.path))


def _mask_and_softmax(inside: list[Box], scope: _Scope) -> tuple[Box | None, Box]:
    """Finds an attention's mask and softmax, and checks that every masked key ends with a weight of 0.

    The KV cache, and the packing of several sequences into one step, both depend on that.
    """
    for box in inside:
        if box.shape != inside[0].shape:
            raise CutawayError(
                f"{box.path} is a stage of attention, so it must give {spell_shape(inside[0].shape)}, "
                f"not {spell_shape(box.shape)}."
            )
    masks, softmaxes = ([box for box in inside if isinstance(box.leaf, kind)] for kind in (Mask, Softmax))
    if len(softmaxes) != 1:
        raise CutawayError(f"The attention stages of {scope} need one Softmax, but have {len(softmaxes)}.")
    softmax = softmaxes[0]
    for mask in masks:
        if softmax.inputs != (mask.path,):
            raise CutawayError(
                f"The Mask {mask.path} must come right before the Softmax. Put the other stages before it."
            )
    weights = {softmax.path}
    for box in inside[inside.index(softmax) + 1 :]:
        if not box.leaf.keeps_zeros or not weights.issuperset(box.inputs):
            raise CutawayError(
                f"{box.path} could give weight to hidden keys. After the Softmax, a stage may read only the "
                "weights, and its kind must declare keeps_zeros. Put it before the Mask and the Softmax."
            )
        weights.add(box.path)
    return masks[0] if masks else None, softmax
