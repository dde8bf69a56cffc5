"""The base class of leaves. Each kind declares its output's shape, parameters, cost and description."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import ClassVar

from cutaway.architecture.leaves.figures import Figure
from cutaway.architecture.node import Node, Role
from cutaway.architecture.shapes import Axis, Shape, spell_shape
from cutaway.errors import CutawayError


@dataclass(frozen=True)
class Parameter:
    """Describes one of a model's tensors. It holds no values.

    Attributes:
        shape: The tensor's shape.
        mean: The mean of the normal distribution from which it is initialised.
        std: The standard deviation of that distribution.
        learned: Whether training changes it. If not, it is stored with the model but is not counted.
    """

    shape: tuple[int, ...]
    mean: float = 0.0
    std: float = 0.0
    learned: bool = True

    @property
    def size(self) -> int:
        """How many numbers the tensor holds."""
        return math.prod(self.shape)


@dataclass(frozen=True)
class Description:
    """What pictures, diffs and the explorer say about a box. Only the first three fields are required."""

    title: str
    formula: str
    explanation: str  # a sentence or two for a learner
    role: Role | None = None  # sets the box's colour; None takes the role of the group around it
    size: str = ""  # the first line under the title, such as "768 → 3072"
    notes: tuple[str, ...] = ()  # further lines under the title
    trait: str = ""  # what a closed attention or feed-forward box says of it, such as "RoPE"
    settings: Mapping[str, object] = field(default_factory=dict)  # what a diff compares
    # Further settings to compare, but only where the box is drawn itself, not as part of a closed group.
    own_settings: Mapping[str, object] = field(default_factory=dict)
    weights: Mapping[str, tuple[int, ...]] | None = None  # the shapes to show, if not the parameters' own
    figure: Figure | None = None
    symbol: str = ""  # if set, it is drawn as this sign in a small circle
    reads: str = ""  # for a box that no other box feeds: the input that it reads, such as "token ids"


@dataclass(frozen=True)
class Leaf(Node):
    """The base class of the nodes that compute. Each leaf becomes a box in the model's diagram.

    Attributes:
        name: The last part of the box's path.
    """

    name: str
    # How many inputs the leaf takes. None means two or more.
    arity: ClassVar[int | None] = 1
    # Whether it works on each number alone and turns 0 into 0. Only such a leaf may follow attention's
    # softmax, since any other would give weight to the keys that the mask hides.
    keeps_zeros: ClassVar[bool] = False
    # Whether its result depends on where in the sequence a token is, and not only on its inputs.
    uses_position: ClassVar[bool] = False

    def shape(self, *inputs: Shape) -> Shape:
        """Returns the output's shape, given the inputs' shapes. Raises if they do not fit."""
        return inputs[0]

    def parameters(self) -> dict[str, Parameter]:
        """Returns the leaf's learned tensors by short name, such as "weight" and "bias"."""
        return {}

    @property
    def tied_to(self) -> str | None:
        """The path of the box whose weight this leaf shares, or None if its weight is its own."""
        return None

    def summed_axis(self, *inputs: Shape) -> Axis | None:
        """Returns the axis that a matrix product sums over, or None for any other kind of leaf.

        Each number of the output costs as many multiply-adds as that axis is long.
        """
        return None

    def state(self, *inputs: Shape) -> Shape | None:
        """Returns the shape of what it carries from each token to the next, or None if it carries nothing."""
        return None

    def describe(self, role: Role, *inputs: Shape) -> Description:
        """Returns the text for pictures, given the role of the enclosing group and the inputs' shapes."""
        raise NotImplementedError


def expect(holds: bool, wanted: str, *inputs: Shape) -> None:
    """Raises an error about a leaf's inputs unless `holds`. The caller puts the box's path before it."""
    if not holds:
        raise CutawayError(f"takes {wanted}, but gets {' and '.join(map(spell_shape, inputs))}")
