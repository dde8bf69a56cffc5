"""Unfolds a tree into its boxes, each with its path, its inputs and its checked shape."""

from dataclasses import dataclass, field, replace
from fnmatch import fnmatchcase

from cutaway.architecture.containers import Attention, Branch, Chain, Mixture, Named, Pattern, Repeat
from cutaway.architecture.extent import check_tree
from cutaway.architecture.leaves import (
    Combine,
    Dispatch,
    Leaf,
    Linear,
    Lookup,
    Node,
    Parameter,
    Route,
    Unembed,
)
from cutaway.architecture.shapes import Axis, Shape, volume
from cutaway.errors import CutawayError, quoted, suggest
from cutaway.io.limits import MAX_EXPERTS, MAX_PATH, MAX_TOTAL_EXPERTS


@dataclass(frozen=True)
class Experts:
    """What a box inside a Mixture's expert knows of the mixture."""

    count: int
    active: int
    dispatch: str  # the path of the box that chose them


@dataclass(frozen=True)
class Box:
    """One leaf, in its place in the model."""

    path: str
    leaf: Leaf
    inputs: tuple[str, ...]
    shape: Shape
    summed_axis: Axis | None
    experts: Experts | None = None

    def parameters(self) -> dict[str, Parameter]:
        """Its own parameters, by full name. Experts' are stacked on a leading axis."""
        stack = (self.experts.count,) if self.experts else ()
        return {
            f"{self.path}.{name}": replace(parameter, shape=stack + parameter.shape)
            for name, parameter in self.leaf.parameters().items()
        }

    def multiply_adds(self, tokens: int, keys: int | None = None) -> int:
        """The cost of its matrix product, if it is one, for one sequence."""
        return volume((*self.shape, self.summed_axis), tokens, keys) if self.summed_axis else 0


@dataclass(frozen=True)
class Group:
    """A Named node or one copy of a Repeat: the paths of the boxes that feed it and end it."""

    inputs: tuple[str, ...]
    output: str


@dataclass(frozen=True)
class AttentionSite:
    """An Attention node in its place: the paths of its Q, K and V, and of its own boxes."""

    node: Attention
    query: str
    key: str
    value: str
    inside: tuple[str, ...]  # from the scores to the weights: what a fused kernel hides
    output: str


@dataclass
class Graph:
    """Every box of a model, in an order in which they can run."""

    boxes: dict[str, Box] = field(default_factory=dict)
    groups: dict[str, Group] = field(default_factory=dict)
    attention: list[AttentionSite] = field(default_factory=list)

    @property
    def paths(self) -> list[str]:
        """Every path in running order, with each group after the box that ends it."""
        order = {path: index for index, path in enumerate(self.boxes)}
        return sorted([*self.boxes, *self.groups], key=lambda path: order[self.box(path).path])

    @property
    def blocks(self) -> list[str]:
        """The paths of the copies of the outermost Repeats."""
        numbered = {path: [name.isdecimal() for name in path.split(".")] for path in self.groups}
        return [path for path, numbers in numbered.items() if numbers[-1] and not any(numbers[:-1])]

    def box(self, path: str) -> Box:
        """The box whose value a path names: itself, or the last box of a group."""
        if path in self.groups:
            return self.boxes[self.groups[path].output]
        if path not in self.boxes:
            raise self._unknown(path)
        return self.boxes[path]

    def match(self, pattern: str) -> list[str]:
        """The paths that fit a pattern, in which * stands for one part of a path and ** for any number."""
        parts = pattern.split(".")
        found = [path for path in self.paths if _fits(path.split("."), parts)]
        if not found:
            raise self._unknown(pattern)
        return found

    def _unknown(self, path: str) -> CutawayError:
        tops = ", ".join(other for other in self.paths if "." not in other)
        hint = suggest(path, self.paths, 3) or f" Paths begin with {tops}."
        return CutawayError(f"No box has the path {path!r}.{hint}")


def _fits(path: list[str], pattern: list[str]) -> bool:
    ends = {0}  # how many of the path's parts the pattern so far can stand for
    for part in pattern:
        if not (starts := ends - {len(path)}):
            return False
        if part == "**":
            ends = set(range(min(starts), len(path) + 1))
        else:
            ends = {start + 1 for start in starts if fnmatchcase(path[start], part)}
    return len(path) in ends


def join(scope: str, name: str) -> str:
    return f"{scope}.{name}" if scope else name


def starred(path: str) -> str:
    """The pattern for the same place in every copy of a Repeat."""
    return ".".join("*" if name.isdecimal() else name for name in path.split("."))


def unfold(root: Node) -> Graph:
    """Raises if the tree's shapes do not fit, or two of its nodes share a path."""
    check_tree(root)
    unfolding = _Unfolding()
    outputs = unfolding.visit(root, "", ())
    if len(outputs) != 1:
        raise CutawayError(f"A model must end in one value, but this one ends in {len(outputs)}.")
    return unfolding.graph


class _Unfolding:
    def __init__(self) -> None:
        self.graph = Graph()
        self.experts: Experts | None = None
        self.taken: set[str] = set()
        self.total_experts = 0

    def visit(self, node: Node, scope: str, inputs: tuple[str, ...]) -> tuple[str, ...]:
        """Add a node's boxes, and return the paths of those that hold its outputs."""
        match node:
            case Leaf():
                return (self.leaf(node, scope, inputs),)
            case Chain(steps):
                for step in steps:
                    inputs = self.visit(step, scope, inputs)
                return inputs
            case Branch(arms):
                return tuple(path for arm in arms for path in self.visit(arm, scope, inputs))
            case Named(name, body):
                path = self.claim(scope, name)
                output = self.single(body, path, inputs)
                self.graph.groups[path] = Group(inputs, output)
                return (output,)
            case Repeat():
                return self.visit(Chain(*node.copies()), scope, inputs)
            case Mixture():
                return (self.mixture(node, scope, inputs),)
            case Attention():
                return (self.attention(node, scope, inputs),)
            case Pattern():
                return self.visit(node.wiring(), scope, inputs)
        raise CutawayError(f"{quoted(node)} is not a node that a model can hold.")

    def single(self, node: Node, scope: str, inputs: tuple[str, ...]) -> str:
        outputs = self.visit(node, scope, inputs)
        if len(outputs) != 1:
            raise CutawayError(f"A part of {scope or 'the model'} gives {len(outputs)} values, not one.")
        return outputs[0]

    def claim(self, scope: str, name: str) -> str:
        if not name or "." in name:
            raise CutawayError(f"A node's name must not be empty or hold a dot, as {quoted(name)} does.")
        if name.encode(errors="ignore").decode() != name:
            raise CutawayError(f"A node's name must be valid Unicode, which {quoted(name)} is not.")
        path = join(scope, name)
        if len(path) > MAX_PATH:
            raise CutawayError(f"A path can have at most {MAX_PATH:,} characters, not {len(path):,}.")
        if path in self.taken:
            raise CutawayError(f"Two nodes have the path {path}. Give one of them another name.")
        self.taken.add(path)
        return path

    def leaf(self, leaf: Leaf, scope: str, inputs: tuple[str, ...]) -> str:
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
        if self.experts and leaf.parameters() and not isinstance(leaf, Linear):
            raise CutawayError(f"{path} is inside an expert, where only a Linear can have parameters.")
        if isinstance(leaf, Unembed):
            self.check_tie(path, leaf)
        self.graph.boxes[path] = Box(path, leaf, inputs, shape, leaf.summed_axis(*shapes), self.experts)
        return path

    def check_tie(self, path: str, leaf: Unembed) -> None:
        table = self.graph.box(leaf.table).leaf
        fits = isinstance(table, Lookup) and (table.rows, table.width) == (leaf.vocab, leaf.width)
        if not fits or leaf.table in self.graph.groups or self.experts:
            raise CutawayError(
                f"{path} is tied to {leaf.table}, which must be a Lookup of {leaf.vocab} × {leaf.width}."
            )

    def attention(self, node: Attention, scope: str, inputs: tuple[str, ...]) -> str:
        if node.window is not None and not node.causal:
            raise CutawayError(f"{scope} has a sliding window, which needs causal attention.")
        output = self.single(node.wiring(), scope, inputs)
        inside = tuple(join(scope, step.name) for step in node.weighing().steps if isinstance(step, Leaf))
        query, key = self.graph.boxes[inside[0]].inputs
        value = self.graph.boxes[output].inputs[1]
        if self.graph.boxes[key].shape != self.graph.boxes[value].shape:
            raise CutawayError(f"The keys and values of {scope} must have the same shape.")
        self.graph.attention.append(AttentionSite(node, query, key, value, inside, output))
        return output

    def mixture(self, node: Mixture, scope: str, inputs: tuple[str, ...]) -> str:
        route = self.graph.boxes[self.single(node.router, scope, inputs)]
        if not isinstance(route.leaf, Route):
            raise CutawayError(f"The router of {scope} must end in a Route, not in {route.path}.")
        dispatch = self.leaf(Dispatch("dispatch", route.leaf.active), scope, (*inputs, route.path))
        self.experts = Experts(volume(route.shape[-1:], 1), route.leaf.active, dispatch)
        self.total_experts += self.experts.count
        if self.experts.count > MAX_EXPERTS or self.total_experts > MAX_TOTAL_EXPERTS:
            raise CutawayError(
                f"A model can have at most {MAX_EXPERTS:,} experts in a mixture and {MAX_TOTAL_EXPERTS:,} in "
                f"all, but {route.path} has {self.experts.count:,}, which makes {self.total_experts:,}."
            )
        output = self.single(node.expert, scope, (dispatch,))
        self.experts = None
        return self.leaf(Combine("combine"), scope, (output, route.path))
