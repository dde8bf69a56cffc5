"""Turns a tree into panels of tiles: folds its repeats, and closes groups to suit the level of detail."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Literal

from cutaway.architecture import leaves
from cutaway.architecture.containers import Attention, Branch, Chain, Mixture, Named, Pattern, Repeat
from cutaway.architecture.description import Architecture
from cutaway.architecture.graph import join
from cutaway.architecture.leaves import Leaf, Node
from cutaway.architecture.shapes import TOKENS, Shape
from cutaway.errors import CutawayError
from cutaway.views.diagrams import labels
from cutaway.views.diagrams.diagram import Fork, Frame, Line, Panel, Role, Series, Tile, parts, tiles
from cutaway.views.diagrams.settings import facts

Detail = Literal["overview", "block", "tensor"]

MAX_TILES = 600

# A box of one of these names is known by its title. Any other shows its name at every level of detail.
_TITLED = {
    *("tokens", "positions", "segments", "norm", "attn_norm", "ffn_norm", "final_norm", "attn", "ffn"),
    *("router", "route", "dispatch", "experts", "combine", "head", "pick", "dense", "act", "out"),
    *("unembed", "scale", "masked", "weights", "mix", "merge", "q_norm", "k_norm", "q_rope", "k_rope"),
}


@dataclass(frozen=True)
class _Place:
    """Where in the model a node is."""

    scope: str = ""
    copies: tuple[str, ...] = ("",)  # every scope that the drawn one stands for
    role: Role = "plain"
    trunk: bool = True

    def inside(self, name: str) -> "_Place":
        copies = tuple(join(scope, name) for scope in self.copies)
        return replace(self, scope=join(self.scope, name), copies=copies)

    def branch(self, role: Role | None = None) -> "_Place":
        return replace(self, trunk=False, role=role or self.role)


@dataclass(frozen=True)
class View:
    """One way of looking at a model."""

    model: Architecture
    detail: Detail = "block"
    batch: int | None = None
    tokens: int | None = None
    unfold: bool = False
    focus: str = ""  # of a repeat's copies, the one that holds this path is drawn
    breaks: Collection[str] = ()  # copies that are not folded into the ones before them
    only: str = ""  # the group that is drawn, in place of the whole model

    def panel(self, title: str = "") -> Panel:
        """The whole model, or its group at `only`."""
        graph = self.model.graph
        body = self._alone() if self.only else self._series(self.model.root, _Place())
        order = {path: index for index, path in enumerate(graph.boxes)}
        for tile in tiles(body):
            if tile.path and tile.trunk:
                tile.stream = order[graph.box(tile.path).path] <= order[self.model.hidden_path]
        holders = [part for part in parts(body) if part.path and _holds(part.path, self.focus)]
        if holders:
            holders[-1].opened = True
        if self.only:
            return Panel(body, title)
        label = labels.output_label(self.model)
        lines = [Line(note) for note in label.notes] + self._shape(graph.box([*order][-1]).shape)
        return Panel([*body, Tile(label.title, "head", lines, "terminal", trunk=True)], title)

    def _alone(self) -> Series:
        """A group that the residual stream runs through keeps it."""
        last = self.model.graph.box(self.only).path
        whole = View(self.model, "tensor", focus=last).panel()
        trunk = any(tile.path == last and tile.stream for tile in tiles(whole.body))
        return self._fed(self._inside(self.only, trunk), self.model.graph.groups[self.only].inputs, trunk)

    def _inside(self, path: str, trunk: bool) -> Series:
        label = labels.group_label(self.model, path, labels.boxes_in(self.model, path))
        return self._series(_find(self.model.root, "", path), _Place(path, (path,), label.role, trunk))

    def _fed(self, body: Series, inputs: Collection[str], trunk: bool = False) -> Series:
        """With a terminal for each of its inputs."""
        shapes = {path: self._shape(self.model.graph.box(path).shape) for path in inputs}
        sources: Series = [
            Tile(
                "input" if self.only else f"from {path}",
                "plain",
                lines,
                "terminal",
                trunk=trunk,
                stream=trunk,
            )
            for path, lines in shapes.items()
        ]
        if len(sources) > 1:
            return [Fork([[source] for source in sources], tiles(body)[0]), *body[1:]]
        return [*sources, *body]

    def inset(self) -> Panel:
        """The inside of the box or group at `focus`, tensor by tensor."""
        graph, close = self.model.graph, replace(self, detail="tensor", unfold=False, only="")
        if self.focus in graph.groups:
            body, inputs = close._inside(self.focus, trunk=False), graph.groups[self.focus].inputs
        else:
            drawn = (tile for tile in tiles(close.panel().body) if tile.path == self.focus)
            tile = replace(next(drawn), trunk=False, stream=False, opened=False, copies=(self.focus,))
            settings = [Line(f"{key}: {value}") for key, value in facts(self.model, tile.path).items()]
            tile.lines = settings + [line for line in tile.lines if line.style == "shape" or not settings]
            body, inputs = [tile], graph.box(self.focus).inputs
        return Panel(close._fed(body, inputs), f"Inside {self.focus}", inset=True)

    def _series(self, node: Node, place: _Place) -> Series:
        match node:
            case leaves.Dropout() if self.detail != "tensor":
                return []
            case leaves.Lookup() | leaves.Sinusoid():
                source = labels.INPUTS[node.source if isinstance(node, leaves.Lookup) else "positions"]
                ids = Tile(source, "plain", self._shape((TOKENS,)), "terminal", trunk=place.trunk)
                return [ids, self._box(node.name, place)]
            case Leaf():
                return [self._box(node.name, place)]
            case Named():
                return self._group(node.body, place.inside(node.name))
            case Repeat():
                return self._repeat(node, place)
            case Mixture():
                return [self._mixture(node, place)]
            case Attention():
                return [self._attention(node, place)]
            case Pattern():
                return self._series(node.wiring(), place)
        return self._chain(node, place)

    def _chain(self, node: Node, place: _Place) -> Series:
        series: Series = []
        steps = _steps(node)
        for step in steps:
            if not isinstance(step, Branch):
                series += self._series(step, place)
            elif isinstance(meeting := next(steps, None), Leaf):
                series.append(self._fork(step, meeting, place))
            else:
                raise CutawayError(
                    f"{place.scope or 'The model'} has a Branch whose arms do not meet in the next leaf, "
                    "which cannot be drawn. Use a Sum, a Product or a Residual."
                )
        return series

    def _fork(self, node: Branch, meeting: Leaf, place: _Place) -> Fork:
        # With no input there is no stream yet, and it starts in the first arm.
        starts = any(isinstance(inner, Leaf) and inner.arity == 0 for inner in _walk(node.arms[0]))
        starts &= self.detail != "overview"  # where the arms stand on both sides of the main line
        arms = [
            self._series(arm, place if starts and not index else place.branch())
            for index, arm in enumerate(node.arms)
        ]
        return Fork(arms, self._box(meeting.name, place))

    def _attention(self, node: Attention, place: _Place) -> Frame:
        query = self._series(node.query, place.branch("query"))
        key = self._series(node.key, place.branch("key"))
        value = self._series(node.value, place.branch("value"))
        scores, *rest = self._series(node.weighing(), place.branch())
        assert isinstance(scores, Tile)
        mix = self._box("mix", place)
        heads = self.model.graph.box(mix.path).shape[0].size
        body: Series = [Fork([[Fork([query, key], scores), *rest], value], mix)]
        return Frame(f"Head ×{heads}", "attention", body, count=heads)

    def _mixture(self, node: Mixture, place: _Place) -> Fork:
        router = self._series(node.router, place.branch("routing"))
        dispatch = self._box("dispatch", place.branch())
        count = self.model.graph.box(self.model.graph.box(dispatch.path).inputs[1]).shape[-1].size
        expert = self._series(node.expert, place.branch("feed-forward"))
        frame = Frame(f"Expert ×{count}", "feed-forward", expert, count=count)
        if len(expert) == 1 and isinstance(only := expert[0], Frame) and not only.count:
            frame = replace(frame, body=only.body, path=only.path, tag=only.tag)
        return Fork(
            [router, [dispatch, frame] if expert else [dispatch]], self._box("combine", place), bridged=True
        )

    def _repeat(self, node: Repeat, place: _Place) -> Series:
        names = [copy.name for copy in node.copies()]
        starts = [
            index
            for index, name in enumerate(names)
            if not index or self.unfold or join(place.scope, name) in self.breaks
        ]
        series: Series = []
        drawn = 0
        for start, stop in pairwise([*starts, len(names)]):
            run = names[start:stop]
            shown = next((name for name in run if _holds(join(place.scope, name), self.focus)), run[0])
            copies = tuple(join(scope, name) for scope in place.copies for name in run)
            inner = replace(place, scope=join(place.scope, shown), copies=copies)
            closed = self.detail == "overview" and labels.boxes_in(self.model, inner.scope)
            body: Series = [self._closed(inner)] if closed else self._series(node.body, inner)
            title = f"Block {shown}" if self.unfold else f"Block ×{len(run)}"
            followed = join(place.scope, str(int(run[-1]) + 1)) in self.model.graph.groups
            if not self.unfold and (followed or run[0] != "0"):
                title += f" ({'–'.join(dict.fromkeys([run[0], run[-1]]))})"
            count = None if self.unfold else len(run)
            tag = inner.scope if self.detail == "tensor" else ""
            series += [Frame(title, "plain", body, inner.scope, count, tag)] if body else []
            drawn += len(tiles(body))
            if drawn > MAX_TILES and self.unfold:
                raise CutawayError(
                    f"Unfolded, {self.model.name} has over {MAX_TILES} boxes at this detail, which is "
                    "too many to draw. Leave it folded and open one block, or choose less detail."
                )
        return series

    def _group(self, body: Node, place: _Place) -> Series:
        boxes = labels.boxes_in(self.model, place.scope)
        nodes = list(_walk(body))
        if not boxes or all(isinstance(step, Repeat) for step in _steps(body)):
            return self._series(body, place)
        label = labels.group_label(self.model, place.scope, boxes)
        routed = any(isinstance(node, Mixture) for node in nodes)
        wired = any(isinstance(node, Repeat) or node == Chain() for node in nodes) or routed
        steps = sum(not isinstance(box.leaf, leaves.Dropout) for box in boxes)
        short = steps <= 1 or (label.role == "head" and steps <= 2)
        stays_open = {"tensor": True, "block": wired or short, "overview": Repeat in map(type, nodes)}
        if not stays_open[self.detail] and label.role != "embedding":
            return [self._closed(place)]
        inner = self._series(body, replace(place, role=label.role))
        if self.detail == "tensor":
            return [Frame(label.title, label.role, inner, place.scope, tag=self._tag(label.title, place))]
        return [Frame(label.title, label.role, inner, place.scope)] if routed else inner

    def _closed(self, place: _Place) -> Tile:
        label = labels.group_label(self.model, place.scope, labels.boxes_in(self.model, place.scope))
        return self._tile(label, [], place)

    def _box(self, name: str, outer: _Place) -> Tile:
        place = outer.inside(name)
        box = self.model.graph.boxes[place.scope]
        sizes = labels.weight_notes(box) if self.detail == "tensor" else labels.size_notes(box)
        tile = self._tile(labels.box_label(self.model, box, place.role), sizes, place)
        return replace(tile, form="junction", tag="") if isinstance(box.leaf, leaves.Join) else tile

    def _tile(self, label: labels.Label, sizes: list[str], place: _Place) -> Tile:
        lines = [Line(note) for note in (*sizes, *label.notes)]
        return Tile(
            label.title,
            label.role,
            lines + self._shape(self.model.graph.box(place.scope).shape),
            figure=label.figure,
            tag=self._tag(label.title, place),
            path=place.scope,
            copies=place.copies,
            trunk=place.trunk,
        )

    def _tag(self, title: str, place: _Place) -> str:
        name = place.scope.rpartition(".")[2]
        known = name in title.lower().split() or name.isdigit()
        return "" if known or (name in _TITLED and self.detail != "tensor") else name

    def _shape(self, shape: Shape) -> list[Line]:
        shown = self.detail == "tensor" or self.batch or self.tokens
        return [Line(labels.spell_shape(shape, self.batch, self.tokens), "shape")] if shown else []


def repeat_starts(node: Node, scope: str = "") -> Iterator[str]:
    """The path of the first copy of each Repeat."""
    if isinstance(node, Repeat):
        node = node.copies()[0]
        yield join(scope, node.name)
    for child in _children(node):
        yield from repeat_starts(child, join(scope, node.name) if isinstance(node, Named) else scope)


def _holds(group: str, path: str) -> bool:
    return path == group or path.startswith(f"{group}.")


def _steps(node: Node) -> Iterator[Node]:
    if isinstance(node, Chain):
        for step in node.steps:
            yield from _steps(step)
    else:
        yield node


def _children(node: Node) -> tuple[Node, ...]:
    match node:
        case Chain(children) | Branch(children):
            return children
        case Named(body=body) | Repeat(body=body):
            return (body,)
        case Mixture():
            return (node.router, node.expert)
        case Pattern():
            return (node.wiring(),)
    return ()


def _walk(node: Node) -> Iterator[Node]:
    yield node
    for child in _children(node):
        yield from _walk(child)


def _find(root: Node, scope: str, path: str) -> Node:
    """The body of the group at `path`."""
    pending = [root]
    while True:
        node = pending.pop()
        if not isinstance(node, Named):
            pending += node.copies() if isinstance(node, Repeat) else _children(node)
        elif _holds(inner := join(scope, node.name), path):
            return node.body if inner == path else _find(node.body, inner, path)
