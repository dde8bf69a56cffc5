"""The nodes that wire leaves together. Only Named and Repeat add to a path."""

from dataclasses import dataclass

from cutaway.architecture.leaves import Add, Dropout, Mask, Mix, Multiply, Node, Scores, Softmax


@dataclass(frozen=True, init=False)
class Chain(Node):
    """Each step feeds the next. With no steps, the input passes through."""

    steps: tuple[Node, ...]

    def __init__(self, *steps: Node | None) -> None:
        """A step of None is left out, so that optional ones can be written in place."""
        object.__setattr__(self, "steps", tuple(step for step in steps if step is not None))


@dataclass(frozen=True, init=False)
class Branch(Node):
    """Every arm gets the same input, and the leaf that follows takes all of their outputs."""

    arms: tuple[Node, ...]

    def __init__(self, *arms: Node) -> None:
        object.__setattr__(self, "arms", arms)


@dataclass(frozen=True)
class Named(Node):
    """A group. Its name leads the paths inside it, and is itself the path of its output."""

    name: str
    body: Node


@dataclass(frozen=True)
class Repeat(Node):
    """`count` copies in a chain, each with its own weights, numbered from `start`."""

    count: int
    body: Node
    start: int = 0

    def copies(self) -> list[Named]:
        return [Named(str(self.start + index), self.body) for index in range(self.count)]


@dataclass(frozen=True)
class Mixture(Node):
    """Each token goes through the copies of `expert` that `router` picks for it.

    `router` ends in a Route. The copies' weights are stacked on a leading axis, and the boxes
    `dispatch` and `combine` stand on either side of them.
    """

    router: Node
    expert: Node


@dataclass(frozen=True)
class Pattern(Node):
    """A common wiring with a name of its own. What it computes is its `wiring`, and nothing else."""

    def wiring(self) -> Chain:
        raise NotImplementedError


@dataclass(frozen=True)
class Residual(Pattern):
    """x + body(x). `name` is the addition's."""

    body: Node
    name: str = "add"

    def wiring(self) -> Chain:
        return Chain(Branch(Chain(), self.body), Add(self.name))


@dataclass(frozen=True, init=False)
class Sum(Pattern):
    """Adds what each term makes of the same input. `name` is the addition's."""

    terms: tuple[Node, ...]
    name: str

    def __init__(self, *terms: Node, name: str = "sum") -> None:
        object.__setattr__(self, "terms", terms)
        object.__setattr__(self, "name", name)

    def wiring(self) -> Chain:
        return Chain(Branch(*self.terms), Add(self.name))


@dataclass(frozen=True)
class Product(Pattern):
    """left(x) · right(x), element by element. `name` is the multiplication's."""

    left: Node
    right: Node
    name: str = "product"

    def wiring(self) -> Chain:
        return Chain(Branch(self.left, self.right), Multiply(self.name))


@dataclass(frozen=True)
class Attention(Pattern):
    """softmax(Q Kᵀ · scale + mask) V, where three arms make Q, K and V from one input.

    A causal one keeps K and V in the cache. Backends fuse its boxes unless one is being observed.
    """

    query: Node
    key: Node
    value: Node
    scale: float
    causal: bool = True
    window: int | None = None
    dropout: float = 0.0

    def weighing(self) -> Chain:
        """From Q and K to the weights."""
        return Chain(
            Scores("scores", self.scale),
            Mask("masked", self.window) if self.causal else None,
            Softmax("weights"),
            Dropout("weights_dropout", self.dropout) if self.dropout else None,
        )

    def wiring(self) -> Chain:
        weights = Chain(Branch(self.query, self.key), self.weighing())
        return Chain(Branch(weights, self.value), Mix("mix"))
