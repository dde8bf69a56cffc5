"""What a kind of leaf declares: its output's shape, its parameters, its cost and its description."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from cutaway.architecture.leaves.figures import Figure
from cutaway.architecture.node import Node, Role
from cutaway.architecture.shapes import Axis, Shape, spell
from cutaway.errors import CutawayError


@dataclass(frozen=True)
class Parameter:
    """A learned tensor's `shape`, and the `mean` and `std` of the normal distribution that it starts from."""

    shape: tuple[int, ...]
    mean: float = 0.0
    std: float = 0.0

    @property
    def size(self) -> int:
        """How many numbers it holds."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Description:
    """All that pictures, diffs and the explorer say about a box. Only the first three are needed."""

    title: str
    formula: str
    explanation: str  # a sentence or two for a learner
    role: Role | None = None  # gives the box its colour; None is that of the group around it
    size: str = ""  # the first line under the title, such as "768 → 3072"
    notes: tuple[str, ...] = ()  # further lines under the title
    trait: str = ""  # what a closed attention box that holds this one says of it, such as "RoPE"
    settings: Mapping[str, object] = field(default_factory=dict)  # what a diff compares
    own_settings: Mapping[str, object] = field(default_factory=dict)  # the same, but not for a closed group
    weights: Mapping[str, tuple[int, ...]] | None = None  # the shapes to show, if not the parameters' own
    figure: Figure | None = None
    symbol: str = ""  # if set, it is drawn as this sign in a small circle
    reads: str = ""  # for a box that no other box feeds: the input that it reads, such as "token ids"


@dataclass(frozen=True)
class Leaf(Node):
    """A box: one step of the computation. `name` is the last part of its path."""

    name: str
    # How many values it takes. None is two or more.
    arity: ClassVar[int | None] = 1
    # Whether it works on each number alone and turns 0 into 0. Only such a leaf may follow attention's
    # softmax, since any other would give weight to the keys that the mask hides.
    keeps_zeros: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        """The output's shape. Raises if the inputs do not fit."""
        return inputs[0]

    def parameters(self) -> dict[str, Parameter]:
        """Its learned tensors, by the last part of their names."""
        return {}

    def summed_axis(self, *inputs: Shape) -> Axis | None:
        """For a matrix product, the axis summed over: each output costs that many multiply-adds."""
        return None

    def describe(self, role: Role, *inputs: Shape) -> Description:
        """What to say about it, given the role of the part that it stands in and its inputs' shapes."""
        raise NotImplementedError


def expect(holds: bool, wanted: str, *inputs: Shape) -> None:
    """Refuses a leaf's inputs unless `holds`. The graph puts the box's path before the message."""
    if not holds:
        raise CutawayError(f"takes {wanted}, but gets {' and '.join(map(spell, inputs))}")
