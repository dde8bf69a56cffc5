"""The leaves of a mixture of experts: choosing the experts, handing tokens to them, and summing up."""

from dataclasses import dataclass

from cutaway.architecture.leaves.base import Description, Leaf, expect
from cutaway.architecture.leaves.figures import ExpertRow
from cutaway.architecture.node import Role
from cutaway.architecture.shapes import TOKENS, Axis, Shape
from cutaway.io.units import counted

__all__ = ["Route"]


@dataclass(frozen=True)
class Route(Leaf):
    """Turns a router's logits into expert weights: it takes their softmax, and zeroes all but the largest.

    Attributes:
        active: How many experts each token uses.
        normalize: Whether the chosen experts' weights are rescaled to sum to 1.
    """

    active: int
    normalize: bool = True

    def shape(self, *inputs: Shape) -> Shape:
        fits = inputs[0][:-1] == (TOKENS,) and self.active <= (inputs[0][-1].size or 0)
        expect(fits, f"tokens × at least {self.active} experts", *inputs)
        return inputs[0]

    def describe(self, role: Role, *inputs: Shape) -> Description:
        experts = inputs[0][-1].size or 0
        return Description(
            f"Top {self.active} of {experts}",
            f"top {self.active} of softmax(x)" + (", rescaled to sum to 1" if self.normalize else ""),
            "Keeps each token's best experts, with a weight for each.",
            "routing",
            notes=("softmax, renormalised" if self.normalize else "softmax",),
            settings={"active": self.active, "rescaled": self.normalize},
            figure=ExpertRow(experts, self.active),
        )


@dataclass(frozen=True)
class Dispatch(Leaf):
    """Makes a copy of each token for each of its chosen experts, in order of falling routing weight."""

    active: int
    arity = 2  # the tokens, and their Route

    def shape(self, *inputs: Shape) -> Shape:
        expect(inputs[0][:-1] == (TOKENS,), "tokens × width", inputs[0])
        return (TOKENS, Axis("active", self.active), inputs[0][-1])

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Dispatch",
            "x, for each chosen expert",
            "Hands a copy of each token to each of its experts, heaviest first.",
            "routing",
            notes=(f"each token to {counted(self.active, 'expert')}",),
        )


@dataclass(frozen=True)
class Combine(Leaf):
    """Sums the chosen experts' outputs, each multiplied by its routing weight."""

    arity = 2  # the experts' outputs, and the Route

    def shape(self, *inputs: Shape) -> Shape:
        return (TOKENS, inputs[0][-1])

    def describe(self, role: Role, *inputs: Shape) -> Description:
        return Description(
            "Combine",
            "Σₑ routeₑ · outputₑ",
            "Adds up the chosen experts' outputs, by the router's weights.",
            "routing",
            notes=("sum, weighted by the router",),
        )
