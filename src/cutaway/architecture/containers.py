"""The nodes that wire leaves together. Only Named and Repeat add to a path."""

from dataclasses import dataclass

from cutaway.architecture.leaves import Add, Dropout, Linear, Mask, Multiply, Softmax
from cutaway.architecture.node import Node, Role
from cutaway.errors import CutawayError

__all__ = ["Attention", "Chain", "Mixture", "Named", "Product", "Repeat", "Residual", "Sum"]

# The role that a group has if it declares none, by the name that the role has in every built-in model.
_USUAL_ROLES: dict[str, Role] = {
    "embed": "embedding",
    "blocks": "stack",
    "attn": "attention",
    "ffn": "feed-forward",
    "experts": "feed-forward",
    "head": "head",
}


@dataclass(frozen=True, init=False)
class Chain(Node):
    """Each step feeds the next. With no steps, the input passes through.

    A step of None is left out, so that optional ones can be written in place.
    """

    steps: tuple[Node, ...]

    def __init__(self, *steps: Node | None) -> None:
        object.__setattr__(self, "steps", tuple(step for step in steps if step is not None))


@dataclass(frozen=True, init=False)
class Branch(Node):
    """Every arm gets the same input, and the leaf that follows takes all of their outputs."""

    arms: tuple[Node, ...]

    def __init__(self, *arms: Node) -> None:
        object.__setattr__(self, "arms", arms)


@dataclass(frozen=True, init=False)
class Named(Node):
    """A group. Its name leads the paths inside it, and is itself the path of its output.

    `role` says what the group is for, such as "attention" or "feed-forward". Pictures, costs and training
    go by it. The names embed, blocks, attn, ffn, experts and head have their usual roles unless another is
    given. Any other group is "plain".
    """

    name: str
    body: Node
    role: Role

    def __init__(self, name: str, body: Node, role: Role | None = None) -> None:
        vars(self).update(name=name, body=body, role=role or _USUAL_ROLES.get(str(name), "plain"))


@dataclass(frozen=True, init=False)
class Attention(Node):
    """Three arms make the queries, keys and values from one input, and each query takes a mix of the values.

    The scores Q Kᵀ · `scale` go through `stages`, which turn them into the weights of that mix. By default
    the stages are a causal Mask (unless `causal` is off) with an optional sliding `window`, a Softmax, and a
    Dropout if `dropout` is above 0.

    Pass `stages` to choose them yourself, as a Chain with exactly one Softmax. A Mask, if there is one, comes
    right before it. A backend fuses the stages that it knows, and runs any other box by box.
    """

    query: Node
    key: Node
    value: Node
    scale: float
    stages: Node

    def __init__(
        self,
        query: Node,
        key: Node,
        value: Node,
        scale: float,
        causal: bool = True,
        window: int | None = None,
        dropout: float = 0.0,
        *,
        stages: Node | None = None,
    ) -> None:
        if stages is None:
            stages = _usual_stages(causal, window, dropout)
        elif (causal, window, dropout) != (True, None, 0):
            raise CutawayError(
                "An Attention that is given its stages takes no causal, window or dropout. "
                "Put a Mask or a Dropout among the stages, or leave them out."
            )
        vars(self).update(query=query, key=key, value=value, scale=scale, stages=stages)


def _usual_stages(causal: bool, window: int | None, dropout: float) -> Chain:
    if not isinstance(causal, bool):
        raise CutawayError(f"Attention.causal must be true or false, not {causal!r:.40}.")
    if window is not None and not causal:
        raise CutawayError("A sliding window needs causal attention.")
    return Chain(
        Mask("masked", window) if causal else None,
        Softmax("weights"),
        None if dropout == 0 else Dropout("weights_dropout", dropout),
    )


@dataclass(frozen=True)
class Mixture(Node):
    """A mixture of experts: each token goes through the copies of `expert` that `router` picks for it.

    `router` ends in a Route. The copies' weights are stacked on a leading axis, and the boxes
    `dispatch` and `combine` stand on either side of them.
    """

    router: Node
    expert: Node


@dataclass(frozen=True)
class Pattern(Node):
    """A common wiring with a name of its own. It computes exactly what its `wiring` does."""

    def wiring(self) -> Node:
        """The same computation, in simpler nodes."""
        raise NotImplementedError


@dataclass(frozen=True)
class Repeat(Pattern):
    """`count` blocks in a chain. Each is a copy of `body` with its own weights, numbered from `start`."""

    count: int
    body: Node
    start: int = 0

    def copies(self) -> list[Named]:
        """Each copy, as a group whose name is its number."""
        return [Named(str(self.start + index), self.body, "block") for index in range(self.count)]

    def wiring(self) -> Node:
        return Chain(*self.copies())


@dataclass(frozen=True)
class Residual(Pattern):
    """x + body(x). `name` names the addition."""

    body: Node
    name: str = "add"

    def wiring(self) -> Node:
        return Chain(Branch(Chain(), self.body), Add(self.name))


@dataclass(frozen=True, init=False)
class Sum(Pattern):
    """Gives the same input to each of `terms`, and adds their outputs. `name` names the addition."""

    terms: tuple[Node, ...]
    name: str

    def __init__(self, *terms: Node, name: str = "sum") -> None:
        vars(self).update(terms=terms, name=name)

    def wiring(self) -> Node:
        return Chain(Branch(*self.terms), Add(self.name))


@dataclass(frozen=True)
class Product(Pattern):
    """left(x) · right(x), element by element, as in a gated network. `name` names the multiplication."""

    left: Node
    right: Node
    name: str = "product"

    def wiring(self) -> Node:
        return Chain(Branch(self.left, self.right), Multiply(self.name))


@dataclass(frozen=True)
class Lora(Pattern):
    """A projection with a low-rank adapter beside it: x Wᵀ + x Aᵀ Bᵀ, where A has `rank` rows."""

    projection: Linear
    rank: int

    def wiring(self) -> Node:
        base = self.projection
        # B starts at zero, so the model starts as the one that it adapts.
        down = Linear("down", base.inputs, self.rank, False, "rank", init_std=base.inputs**-0.5)
        up = Linear("up", self.rank, base.outputs, False, base.axis, init_std=0.0)
        adapter = Named(f"{base.name}_lora", Chain(down, up), "adapter")
        return Chain(Branch(base, adapter), Add(f"{base.name}_lora_add"))
