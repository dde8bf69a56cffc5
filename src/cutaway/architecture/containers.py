"""The container nodes, which connect other nodes. Only Named and Repeat add a name to a path."""

from dataclasses import dataclass, replace

from cutaway.architecture.leaves import Add, DeltaRule, Dropout, Linear, Mask, Multiply, Softmax
from cutaway.architecture.node import Node, Role
from cutaway.errors import CutawayError

__all__ = [
    "Attention",
    "Chain",
    "Cycle",
    "DeltaNet",
    "Encoder",
    "Mixture",
    "Named",
    "Product",
    "Repeat",
    "Residual",
    "Sum",
]

# The default role of a group, for each of the group names that the built-in models use.
_USUAL_ROLES: dict[str, Role] = {
    "embed": "embedding",
    "blocks": "stack",
    "attn": "attention",
    "cross": "attention",
    "ffn": "feed-forward",
    "experts": "feed-forward",
    "shared": "feed-forward",
    "head": "head",
}


@dataclass(frozen=True, init=False)
class Chain(Node):
    """Runs nodes one after another, giving each the output of the one before.

    A Chain with no steps passes its input through. A step of None is left out, so that an optional step can
    be written in place as `node if wanted else None`.

    Attributes:
        steps: The nodes, in running order.
    """

    steps: tuple[Node, ...]

    def __init__(self, *steps: Node | None) -> None:
        object.__setattr__(self, "steps", tuple(step for step in steps if step is not None))


@dataclass(frozen=True, init=False)
class Branch(Node):
    """Gives the same input to each of `arms`. The leaf that follows takes all of their outputs."""

    arms: tuple[Node, ...]

    def __init__(self, *arms: Node) -> None:
        object.__setattr__(self, "arms", arms)


@dataclass(frozen=True, init=False)
class Named(Node):
    """Makes a group of nodes, and gives the group a name.

    Attributes:
        name: The group's part of a path. It begins the paths inside the group, and on its own it is the path
            of the group's output.
        body: The node inside the group.
        role: What the group is for, such as "attention" or "feed-forward". Pictures, costs and training rely
            on it. Groups named embed, blocks, attn, cross, ffn, experts, shared and head have by default the
            role that they have in the built-in models. For any other name the default is "plain".
    """

    name: str
    body: Node
    role: Role

    def __init__(self, name: str, body: Node, role: Role | None = None) -> None:
        vars(self).update(name=name, body=body, role=role or _USUAL_ROLES.get(str(name), "plain"))


@dataclass(frozen=True)
class Encoder(Node):
    """Makes a model an encoder-decoder. It is the model's first step, and all that follows is the decoder.

    It reads a sequence of its own, the source. Its output goes to every Attention that has `cross=True`, and
    not to the next step. It is a group, whose path is `encoder`.

    Attributes:
        body: The node that turns the source's ids into tokens × width. It begins with a Lookup.
    """

    body: Node

    def group(self) -> Named:
        """Returns it as the group that it stands for."""
        return Named("encoder", self.body, "encoder")


@dataclass(frozen=True, init=False)
class Attention(Node):
    """Scaled dot-product attention, in which each query takes a weighted sum of the values.

    The scores Q Kᵀ · `scale` go through `stages`, which turn them into the weights of that sum. By default
    the stages are a causal Mask with an optional sliding `window`, a Softmax, and a Dropout if `dropout` is
    above 0. With `causal=False` there is no Mask, unless a `window` makes a two-sided one. Pass `stages`
    instead of those three arguments to choose the stages yourself. A backend fuses the stages that it
    knows, and runs any others one box at a time.

    Attributes:
        query: The node that makes the queries from the input, as heads × tokens × head_size.
        key: The node that makes the keys from the same input. It may give fewer heads than `query`, and
            adjacent query heads then share a key head.
        value: The node that makes the values from the same input, with as many heads as the keys.
        scale: The factor for the scores, usually 1 / √head_size.
        stages: A Chain with exactly one Softmax. A Mask, if there is one, comes right before the Softmax.
        cross: Whether it is cross-attention. `key` and `value` then take the Encoder's output as their
            input, and there is no mask.
        latent: For latent attention: the node that compresses the input. `key` and `value` then take its
            output, and the KV cache holds that in their place.
        shared_key: With `latent`: a node that makes tokens × width from the input. It is appended to every
            head's key, in a box named `k_joined`, and is cached too.
    """

    query: Node
    key: Node
    value: Node
    scale: float
    stages: Node
    cross: bool
    latent: Node | None
    shared_key: Node | None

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
        cross: bool = False,
        latent: Node | None = None,
        shared_key: Node | None = None,
    ) -> None:
        if (shared_key and not latent) or (latent and cross):
            raise CutawayError("An Attention's shared_key needs a latent, and cross-attention takes neither.")
        if stages is None:
            stages = _usual_stages(False if cross else causal, window, dropout)
        elif (causal, window, dropout) != (True, None, 0):
            raise CutawayError(
                "An Attention that is given its stages takes no causal, window or dropout. "
                "Put a Mask or a Dropout among the stages, or leave them out."
            )
        vars(self).update(query=query, key=key, value=value, scale=scale, stages=stages, cross=cross)
        vars(self).update(latent=latent, shared_key=shared_key)


def _usual_stages(causal: bool, window: int | None, dropout: float) -> Chain:
    if not isinstance(causal, bool):
        raise CutawayError(f"Attention.causal must be true or false, not {causal!r:.40}.")
    return Chain(
        Mask("masked", window, "sliding" if causal else "two-sided") if causal or window else None,
        Softmax("weights"),
        None if dropout == 0 else Dropout("weights_dropout", dropout),
    )


@dataclass(frozen=True)
class Mixture(Node):
    """A mixture of experts: each token goes through the copies of `expert` that `router` picks for it.

    Two boxes are added around the experts: `dispatch` hands them their tokens, and `combine` sums their
    outputs.

    Attributes:
        router: The node that scores the experts. It must end in a Route.
        expert: One expert's network. Each copy has its own weights, which are stacked on a leading axis.
        weigh_inputs: Whether the routing weights multiply the experts' inputs, as in Llama 4, and not their
            outputs.
    """

    router: Node
    expert: Node
    weigh_inputs: bool = False


@dataclass(frozen=True)
class Pattern(Node):
    """The base class of nodes that are shorthand for an arrangement of simpler nodes."""

    def wiring(self) -> Node:
        """Returns the same computation, written with simpler nodes."""
        raise NotImplementedError


@dataclass(frozen=True)
class Repeat(Pattern):
    """Runs several copies of a block one after another, each with its own weights.

    Attributes:
        count: How many copies there are.
        body: The block that is copied.
        start: The number of the first copy. A copy's number is its name in a path, as in `blocks.0`.
    """

    count: int
    body: Node
    start: int = 0

    def copies(self) -> list[Named]:
        """Returns each copy as a group whose name is its number."""
        return [Named(str(self.start + index), self.body, "block") for index in range(self.count)]

    def wiring(self) -> Node:
        return Chain(*self.copies())


@dataclass(frozen=True, init=False)
class Cycle(Pattern):
    """Runs a pattern of blocks several times over, such as five local blocks and then a global one.

    Attributes:
        runs: The Repeats of the first round, each starting where the one before it ends. The blocks of later
            rounds are numbered on from there.
        count: How many rounds there are.
    """

    runs: tuple[Repeat, ...]
    count: int

    def __init__(self, *runs: Repeat, count: int) -> None:
        vars(self).update(runs=runs, count=count)

    def rounds(self) -> list[list[Repeat]]:
        """Returns the Repeats of each round."""
        period = sum(run.count for run in self.runs)
        return [
            [replace(run, start=run.start + index * period) for run in self.runs]
            for index in range(self.count)
        ]

    def wiring(self) -> Node:
        return Chain(*(run for runs in self.rounds() for run in runs))


@dataclass(frozen=True)
class DeltaNet(Pattern):
    """Linear attention by the gated delta rule. It keeps a state of fixed size, in place of a KV cache.

    Each of its five arms takes the same input. They meet in a box named `mix`, which gives heads × tokens ×
    the size of a value.

    Attributes:
        query: The node that makes the queries, as heads × tokens × size.
        key: The node that makes the keys, in the same shape.
        value: The node that makes the values. It may give more heads, which then share queries and keys.
        decay: The node that gives the logarithm of the share of its state that each head keeps, as tokens ×
            heads.
        strength: The node that gives how strongly each head writes the new value, from 0 to 1, in that shape.
        scale: The factor for the queries, usually 1 / √size.
    """

    query: Node
    key: Node
    value: Node
    decay: Node
    strength: Node
    scale: float

    def wiring(self) -> Node:
        arms = Branch(self.query, self.key, self.value, self.decay, self.strength)
        return Chain(arms, DeltaRule("mix", self.scale))


@dataclass(frozen=True)
class Residual(Pattern):
    """A residual connection: x + body(x).

    Attributes:
        body: The node whose output is added to the input.
        name: The name of the box that does the addition.
    """

    body: Node
    name: str = "add"

    def wiring(self) -> Node:
        return Chain(Branch(Chain(), self.body), Add(self.name))


@dataclass(frozen=True, init=False)
class Sum(Pattern):
    """Gives the same input to several nodes, and adds their outputs.

    Attributes:
        terms: The nodes whose outputs are added.
        name: The name of the box that does the addition.
    """

    terms: tuple[Node, ...]
    name: str

    def __init__(self, *terms: Node, name: str = "sum") -> None:
        vars(self).update(terms=terms, name=name)

    def wiring(self) -> Node:
        return Chain(Branch(*self.terms), Add(self.name))


@dataclass(frozen=True)
class Product(Pattern):
    """Multiplies two nodes' outputs element by element, as in a gated network: left(x) · right(x).

    Attributes:
        left: The node that gives the first factor.
        right: The node that gives the second factor.
        name: The name of the box that does the multiplication.
    """

    left: Node
    right: Node
    name: str = "product"

    def wiring(self) -> Node:
        return Chain(Branch(self.left, self.right), Multiply(self.name))


@dataclass(frozen=True)
class Lora(Pattern):
    """A projection with a low-rank adapter (LoRA) beside it: x Wᵀ + x Aᵀ Bᵀ.

    Attributes:
        projection: The Linear that is adapted, whose weight is W.
        rank: How many rows A has, and how many columns B has.
    """

    projection: Linear
    rank: int

    def wiring(self) -> Node:
        base = self.projection
        # B starts at zero, so adding the adapter does not change the model's output until it is trained.
        down = Linear("down", base.inputs, self.rank, False, "rank", init_std=base.inputs**-0.5)
        up = Linear("up", self.rank, base.outputs, False, base.axis, init_std=0.0)
        adapter = Named(f"{base.name}_lora", Chain(down, up), "adapter")
        return Chain(Branch(base, adapter), Add(f"{base.name}_lora_add"))
