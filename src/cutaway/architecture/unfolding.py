"""Unfolds a tree of nodes into a flat graph of boxes, and checks their shapes.

This is where the meaning of each container is defined.
"""

from itertools import islice
from typing import NamedTuple

from cutaway.architecture.cache import LayerCache
from cutaway.architecture.containers import Attention, Branch, Chain, Encoder, Mixture, Named, Pattern
from cutaway.architecture.graph import AttentionSite, Box, Experts, Graph, Group, join
from cutaway.architecture.leaves import (
    AppendKey,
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
    Stage,
    Unembed,
)
from cutaway.architecture.node import Node, Role
from cutaway.architecture.shapes import KEYS, SOURCE, TOKENS, Axis, spell_shape, volume, without_source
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
    graph = unfolding.graph
    for box in unfolding.tied_ahead:
        _check_tie(graph, box)
    if graph.encoded and not any(site.cross for site in graph.attention):
        raise CutawayError(
            "Nothing reads the Encoder's output. Give the decoder an Attention with cross=True."
        )
    return graph


class _Scope(NamedTuple):
    """What a node inherits from the containers around it."""

    path: str = ""
    roles: tuple[Role, ...] = ()
    experts: Experts | None = None
    on_source: bool = False
    on_keys: bool = False

    def __str__(self) -> str:
        return self.path or "the model"

    def with_role(self, role: Role) -> "_Scope":
        return self if role == "plain" else self._replace(roles=(*self.roles, role))


class _Unfolding:
    def __init__(self) -> None:
        self.graph = Graph(members={"": []})
        self.taken: set[str] = set()
        self.total_experts = 0
        self.tied_ahead: list[Box] = []  # those tied to a table that comes later, as an encoder's may
        self.crossings = 0  # how many cross-attentions there have been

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
            case Encoder():
                self.encoder(node, scope)
                return ()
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
        crossings = self.crossings
        output = self.single(node.body, scope._replace(path=path).with_role(role), inputs)
        if self.graph.encoded and self.crossings > crossings:
            inputs = (*inputs, self.graph.encoded)
        self.graph.groups[path] = Group(role, node.body, inputs, output)
        return output

    def encoder(self, node: Encoder, scope: _Scope) -> None:
        if self.taken:
            raise CutawayError("An Encoder must be the first step of a model, and outside any group.")
        output = self.graph.boxes[self.group(node.group(), scope._replace(on_source=True), ())]
        if output.shape[:-1] != (SOURCE,):
            raise CutawayError(f"An Encoder must give source × width, not {spell_shape(output.shape)}.")
        self.graph.encoded = output.path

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
        given = [self.graph.boxes[source].shape for source in inputs]
        shapes = list(map(without_source, given))
        try:
            shape = leaf.shape(*shapes)
        except CutawayError as error:
            raise CutawayError(f"{path} {error}.") from None
        if scope.experts and leaf.parameters() and not isinstance(leaf, Linear):
            raise CutawayError(f"{path} is inside an expert, where only a Linear can have parameters.")
        state = leaf.state(*shapes)
        if scope.on_keys and (state or leaf.uses_position or isinstance(leaf, Route | Scores)):
            raise CutawayError(
                f"{path} makes keys or values from a latent, so it may use only that token's latent. "
                "Move it into the latent or the shared key."
            )
        if state:
            self.graph.states[path] = LayerCache("state", (path,), (state,))
        summed = leaf.summed_axis(*shapes)
        if scope.on_source or any(SOURCE in one for one in given):
            # In cross-attention, only the keys are the source's tokens.
            renamed: dict[Axis | None, Axis] = {KEYS: SOURCE, TOKENS: SOURCE if scope.on_source else TOKENS}
            shape, summed = tuple(renamed.get(axis, axis) for axis in shape), renamed.get(summed, summed)
        roles = scope.with_role("head").roles if path == "head" else scope.roles  # a head of one box
        box = Box(path, leaf, inputs, shape, summed, roles, scope.experts, scope.on_keys)
        self.graph.boxes[path] = box
        if leaf.tied_to in self.graph.boxes:
            _check_tie(self.graph, box)
        elif leaf.tied_to is not None:
            self.tied_ahead.append(box)
        return path

    def attention(self, node: Attention, scope: _Scope, inputs: Paths) -> str:
        boxes, own = self.graph.boxes, scope.with_role("attention")
        query = self.single(node.query, own.with_role("query"), inputs)
        attended = own._replace(on_source=True) if node.cross else own
        if node.cross:
            if scope.on_source or not self.graph.encoded:
                raise CutawayError(
                    f"The cross-attention of {scope} must be in the decoder, after an Encoder."
                )
            inputs, self.crossings = (self.graph.encoded,), self.crossings + 1
        latents: Paths = ()
        if node.latent:
            latents = self.latents(node.latent, node.shared_key, own, inputs)
            inputs, attended = latents[:1], own._replace(on_keys=True)
        key = self.single(node.key, attended.with_role("key"), inputs)
        if node.shared_key:
            key = self.leaf(AppendKey("k_joined"), attended.with_role("key"), (key, latents[1]))
        count = len(boxes)
        last = self.single(Chain(Scores("scores", node.scale), node.stages), own, (query, key))
        inside = list(islice(reversed(boxes.values()), len(boxes) - count))[::-1]  # those just added
        value = self.single(node.value, attended.with_role("value"), inputs)
        output = self.leaf(Mix("mix"), own, (last, value))
        if boxes[key].shape[:2] != boxes[value].shape[:2]:
            raise CutawayError(f"The keys and values of {scope} must have the same heads.")
        mask, softmax = _mask_and_softmax(inside, scope)
        cache, kept = None, latents or (key, value)
        shapes = tuple(boxes[path].shape for path in kept)
        if node.cross:
            _check_cross_stages(inside)
            cache = LayerCache("read-only", kept, shapes)
        elif mask and isinstance(mask.leaf, Mask) and mask.leaf.span != "two-sided" and not scope.on_source:
            window, chunked = mask.leaf.window, mask.leaf.span == "chunks"
            cache = LayerCache("windowed" if window else "growing", kept, shapes, window, chunked)
        paths, masked = tuple(box.path for box in inside), mask.path if mask else None
        self.graph.attention.append(
            AttentionSite(query, key, value, paths, masked, softmax.path, output, cache, node.cross, latents)
        )
        return output

    def latents(self, latent: Node, shared_key: Node | None, scope: _Scope, inputs: Paths) -> Paths:
        """Adds the arms whose values latent attention caches, and returns the paths of those values."""
        paths = [self.single(latent, scope.with_role("latent"), inputs)]
        paths += [self.single(shared_key, scope.with_role("key"), inputs)] if shared_key else []
        for path in paths:
            if without_source(self.graph.boxes[path].shape)[:-1] != (TOKENS,) or path in inputs:
                raise CutawayError(f"A latent or shared key of {scope} must compute tokens × width.")
        return tuple(paths)

    def mixture(self, node: Mixture, scope: _Scope, inputs: Paths) -> str:
        route = self.graph.boxes[self.single(node.router, scope.with_role("routing"), inputs)]
        if not isinstance(route.leaf, Route):
            raise CutawayError(f"The router of {scope} must end in a Route, not in {route.path}.")
        dispatch = self.leaf(
            Dispatch("dispatch", route.leaf.active, node.weigh_inputs), scope, (*inputs, route.path)
        )
        experts = Experts(volume(route.shape[-1:], 1), route.leaf.active, dispatch)
        self.total_experts += experts.count
        if experts.count > MAX_EXPERTS or self.total_experts > MAX_TOTAL_EXPERTS:
            raise CutawayError(
                f"A model can have at most {MAX_EXPERTS:,} experts in a mixture and {MAX_TOTAL_EXPERTS:,} in "
                f"all, but {route.path} has {experts.count:,}, which makes {self.total_experts:,}."
            )
        output = self.single(
            node.expert, scope._replace(experts=experts).with_role("feed-forward"), (dispatch,)
        )
        return self.leaf(Combine("combine", not node.weigh_inputs), scope, (output, route.path))


def _check_tie(graph: Graph, box: Box) -> None:
    """Checks that a box which shares another's weight names one that owns a table of the right kind."""
    table = str(box.leaf.tied_to)
    owner, shape = graph.box(table), box.leaf.parameters()["weight"].shape
    kind = Lookup if isinstance(box.leaf, Unembed) else type(box.leaf)
    weight = owner.parameters().get(f"{table}.weight")
    if type(owner.leaf) is not kind or weight is None or weight.shape != shape:
        raise CutawayError(
            f"{box.path} is tied to {table}, which must be a {kind.__name__} of {shape[0]} × {shape[1]}."
        )


def _check_cross_stages(inside: list[Box]) -> None:
    for box in inside:
        if isinstance(box.leaf, Stage) and box.leaf.uses_distance:
            raise CutawayError(
                f"{box.path} depends on the distance from a query to a key, but in cross-attention they are "
                "in different sequences. Leave it out."
            )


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
